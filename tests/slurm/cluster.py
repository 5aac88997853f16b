"""A real one-node Slurm, on loopback in network and process namespaces of its own."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

SYSTEM_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "unshare", "nsenter", "ip")
# The node claims more than the machine has. Its two "GPUs" only give `gres` something to ask for.
CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
ReturnToService=2
KillWait=2
GresTypes=gpu
NodeName=node1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=32 RealMemory=64000 Gres=gpu:mock:2 Features=hopper
PartitionName=main Nodes=node1 Default=YES State=UP
PartitionName=other Nodes=node1 State=UP
PartitionName=closed Nodes=node1 State=DOWN
"""
# Slurm resolves names only if some address other than 127.0.0.1 is configured.
START = """\
set -e
ip link set lo up
ip addr add 127.0.0.2/8 dev lo
munged --foreground --force --socket=munge.socket --key-file=munge.key \
    --pid-file=munge.pid --seed-file=munge.seed &
until [ -S munge.socket ]; do sleep 0.05; done
slurmctld -D &
slurmd -D -N node1 &
touch started
cat  # until the tests close this pipe or die; every process of the namespace ends with it
"""


def why_not():
    """The reason that no cluster can be started here, if there is one."""
    if absent := [name for name in PROGRAMS if not shutil.which(name, path=SYSTEM_PATH)]:
        return f"needs Slurm (no {', '.join(absent)})"
    if (
        os.geteuid()
        or subprocess.run(["unshare", "--net", "--pid", "--fork", "--mount-proc", "true"]).returncode
    ):
        return "needs root, to give Slurm namespaces of its own"
    return None


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


class Cluster:
    def __init__(self, process, env):
        self.prefix = ["nsenter", f"--net=/proc/{process.pid}/ns/net"]
        self.env = env

    def call(self, *command):
        return subprocess.run([*self.prefix, *command], env=self.env, capture_output=True, text=True).stdout

    def states(self, folder):
        """The state of each job that was submitted from `folder`, by id."""
        rows = self.call("squeue", "--noheader", "--states=all", "--format=%i|%T|%Z").splitlines()
        return {
            job: state for job, state, place in (row.split("|", 2) for row in rows) if place == str(folder)
        }


@contextmanager
def running_cluster():
    with tempfile.TemporaryDirectory(prefix="slurm") as name:  # short, for the sockets in it
        home = Path(name)
        (home / "slurm.conf").write_text(
            CONFIG.format(home=home, host=socket.gethostname().partition(".")[0])
        )
        (home / "gres.conf").write_text(
            "Name=gpu Type=mock File=/dev/null\nName=gpu Type=mock File=/dev/zero\n"
        )
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        env = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith(("SLURM", "SBATCH", "PYTEST"))
        }
        env |= {"SLURM_CONF": str(home / "slurm.conf"), "PATH": SYSTEM_PATH}
        command = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-c", START]
        with (
            (home / "log").open("w") as log,
            subprocess.Popen(
                command, cwd=home, env=env, stdin=subprocess.PIPE, stdout=log, stderr=log
            ) as process,
        ):
            cluster = Cluster(process, env)
            try:
                wait_for(lambda: (home / "started").exists() or process.poll() is not None)
                assert process.poll() is None
                wait_for(
                    lambda: cluster.call("sinfo", "--noheader", "--partition=main", "--format=%T") == "idle\n"
                )
            except AssertionError:
                raise AssertionError(f"Slurm did not start:\n{(home / 'log').read_text()}") from None
            yield cluster
