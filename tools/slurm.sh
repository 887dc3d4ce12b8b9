#!/usr/bin/env bash
# Runs a command beside a one-node Slurm cluster: tools/slurm.sh sinfo
# It needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
set -euo pipefail
if [ "${1:-}" != --isolated ]; then
  # Its own network has loopback alone, and its processes end with the command.
  exec unshare --net --uts --pid --fork --mount-proc "$0" --isolated "$@"
fi
shift
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, glibc takes IPv4 to be unconfigured
hostname localhost

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
mungekey --create --keyfile "$home/key"
munged --force --key-file "$home/key" --socket "$home/munge" --pid-file "$home/munge.pid" \
  --log-file "$home/munge.log" --seed-file "$home/munge.seed" 2>/dev/null

export SLURM_CONF=$home/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket=$home/munge,cred_expire=10
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=test Nodes=localhost Default=YES
CONF
slurmctld
slurmd
"$@"
