// What Inductor's code for a step runs in, in place of AOTInductor's model container. That one is
// slow to compile, and makes and frees every tensor and view in each call, which would take a third
// of a small network's step. Lower-case names that look odd are those that Inductor's code uses.

using namespace torch::aot_inductor;

// Torch's own entry to oneDNN's microkernel. Its header would add seconds to each build.
namespace at::native::cpublas {
void brgemm(int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, bool, const float*, const float*,
            float*, bool);
}

namespace {

#if INDUCTOR_USE_VECTOR_TYPES()
// A minimax rational fit, within 6e-7. Torch's tanh, and its exp, are calls that spill all registers.
template <class Floats>
[[gnu::always_inline]] inline Floats inline_tanh(Floats x) {
  x = at::vec::minimum(at::vec::maximum(x, Floats(-8)), Floats(8));
  const Floats square = x * x;
  Floats above(-6.19109527e-9f), below(1.97315978e-4f);
  for (float c : {7.1938194e-6f, 2.70109513e-3f, 0.127172097f, 1.f})
    above = at::vec::fmadd(above, square, Floats(c));
  for (float c : {2.28710408e-2f, 0.460504274f, 1.f})
    below = at::vec::fmadd(below, square, Floats(c));
  return x * above / below;
}
#endif

using Sides = std::initializer_list<int64_t>;

// A tensor that lasts as long as its step.
struct Kept {
  AtenTensorHandle handle;
  void* data;
  operator AtenTensorHandle() const { return handle; }
  operator RAIIAtenTensorHandle() const = delete;  // which would free it
  AtenTensorHandle get() const { return handle; }
  void* data_ptr() const { return data; }
  void reset() {}
};

using torch::aot_inductor::wrap_with_raii_handle_if_needed;
Kept wrap_with_raii_handle_if_needed(Kept kept) { return kept; }

// Newer versions of Inductor ask this before they assert on a tensor's alignment.
constexpr bool _check_aoti_runtime_check_inputs_env() { return false; }

class Step {
 public:
  explicit Step(void** addresses);
  void run();
  std::string error;

 private:
  std::vector<Kept> inputs, slots;  // each place in the code has a slot
  std::vector<RAIIAtenTensorHandle> owned;
  const int32_t device_idx_ = -1;

  Kept keep(AtenTensorHandle handle) {
    return {handle, owned.emplace_back(handle).data_ptr()};
  }

  [[gnu::noinline]] void add_input(void* address, int64_t length, int32_t dtype) {
    AtenTensorHandle handle;
    const int64_t stride = 1;
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_create_tensor_from_blob(
        address, 1, &length, &stride, 0, dtype, aoti_torch_device_type_cpu(), -1, &handle));
    inputs.push_back(keep(handle));
  }

  [[gnu::noinline]] Kept scratch(size_t slot, Sides sizes, Sides strides, int32_t dtype) {
    if (!slots[slot].handle) {
      AtenTensorHandle handle;
      AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(
          sizes.size(), sizes.begin(), strides.begin(), dtype, aoti_torch_device_type_cpu(), -1,
          &handle));
      slots[slot] = keep(handle);
    }
    return slots[slot];
  }

  template <class... Layout>
  [[gnu::noinline]] Kept view_of(size_t slot, Kept base, Layout... layout) {
    if (!slots[slot].handle) slots[slot] = keep(reinterpret_tensor_wrapper(base, layout...));
    return slots[slot];
  }

  template <class... Layout>
  AtenTensorHandle view_of(size_t, AtenTensorHandle base, Layout... layout) {
    return reinterpret_tensor_wrapper(base, layout...);
  }
};

}  // namespace

#define reinterpret_tensor_wrapper(...) view_of(__COUNTER__, __VA_ARGS__)

extern "C" void* rlcli_bind(void** addresses) { return new Step(addresses); }

extern "C" void rlcli_free(void* step) { delete static_cast<Step*>(step); }

// Returns what went wrong, if anything did.
extern "C" const char* rlcli_run(void* bound) {
  Step* step = static_cast<Step*>(bound);
  try {
    step->run();
    return nullptr;
  } catch (const std::exception& error) {
    return (step->error = error.what()).c_str();
  }
}
