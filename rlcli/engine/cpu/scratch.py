"""C++ with which a build keeps its small intermediate tensors from one call to the next.

Making and freeing them, and their views, would take a third of a small network's step.
"""

from collections.abc import Sequence

MAX_BYTES = 1 << 16  # larger ones repay their allocation, and are freed for others to use

# Each place in the code has a slot, and always finds the same tensor there. Threads share none.
DEFINITION = """
namespace {
struct Scratch {
  AtenTensorHandle handle;
  void* data;
  operator AtenTensorHandle() const { return handle; }
  operator torch::aot_inductor::RAIIAtenTensorHandle() const = delete;  // which would free it
  AtenTensorHandle get() const { return handle; }
  void* data_ptr() const { return data; }
  void reset() {}
};

Scratch& scratch_slot(size_t slot) {
  thread_local std::vector<Scratch> slots;
  if (slot >= slots.size()) slots.resize(slot + 1);
  return slots[slot];
}

using Sides = std::initializer_list<int64_t>;

[[gnu::noinline]] Scratch scratch(size_t slot, Sides sizes, Sides strides, int32_t dtype) {
  Scratch& kept = scratch_slot(slot);
  if (!kept.handle) {
    AOTI_TORCH_ERROR_CODE_CHECK(aoti_torch_empty_strided(
        sizes.size(), sizes.begin(), strides.begin(), dtype, aoti_torch_device_type_cpu(), 0,
        &kept.handle));
    aoti_torch_get_data_ptr(kept.handle, &kept.data);
  }
  return kept;
}

template <class... Layout>
[[gnu::noinline]] Scratch view_of(size_t slot, Scratch base, Layout... layout) {
  Scratch& kept = scratch_slot(slot);
  if (!kept.handle) {
    kept.handle = torch::aot_inductor::reinterpret_tensor_wrapper(base, layout...);
    aoti_torch_get_data_ptr(kept.handle, &kept.data);
  }
  return kept;
}

template <class... Layout>
AtenTensorHandle view_of(size_t, AtenTensorHandle base, Layout... layout) {
  return torch::aot_inductor::reinterpret_tensor_wrapper(base, layout...);
}

Scratch wrap_with_raii_handle_if_needed(Scratch kept) { return kept; }
}
#define reinterpret_tensor_wrapper(...) view_of(__COUNTER__, __VA_ARGS__)
"""


def declaration(name: str, sizes: Sequence[int], strides: Sequence[int], dtype: str) -> str:
    sides = (", ".join(map(str, numbers)) for numbers in (sizes, strides))
    return "auto {} = scratch(__COUNTER__, {{{}}}, {{{}}}, {});".format(name, *sides, dtype)
