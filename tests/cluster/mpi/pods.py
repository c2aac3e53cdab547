"""The pods of a TrainJob as namespaces, laid out from deploy/kubeflow as Trainer and the kubelet would.

They share this machine's programs and one loopback network. Each has its own /etc, with its own slice.
"""

import os
import shutil
import socket
import subprocess
from pathlib import Path

from harness import BUILD, CLIENT, GPUSLICE, LIBRARY
from launching import HERE, REPOSITORY, program, run, skip_all

try:
    import yaml
except ImportError:
    skip_all("Python's yaml")

KUBEFLOW = REPOSITORY / "deploy/kubeflow"
RUNTIME = yaml.safe_load((KUBEFLOW / "base/runtime.yaml").read_text())["spec"]
EXAMPLE = yaml.safe_load((KUBEFLOW / "trainjob.yaml").read_text())["spec"]["trainer"]
SSHD, KEYGEN, LDCONFIG = map(program, ("sshd", "ssh-keygen", "ldconfig"))
ADDRESSES = {"job-launcher-0-0": "127.0.0.1", "job-node-0-0": "127.0.0.2", "job-node-0-1": "127.0.0.3"}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def make_key(folder):
    """Of the kind that Trainer makes."""
    subprocess.run([KEYGEN, *"-q -t ecdsa -b 521 -m PEM -f".split(), folder / "key", "-N", ""], check=True)
    return folder / "key"


def make_secret(folder, key, group):
    """Trainer's modes, in a Secret's layout: root's files behind links, in a folder that all may write."""
    (folder / "..data").mkdir(parents=True)
    public = key.with_suffix(".pub")
    files = {"id_rsa": (key, 0o640), "id_rsa.pub": (public, 0o644), "authorized_keys": (public, 0o644)}
    for name, (source, mode) in files.items():
        shutil.copyfile(source, folder / "..data" / name).chmod(mode)
        os.chown(folder / "..data" / name, 0, group)
        (folder / name).symlink_to(f"..data/{name}")
    folder.chmod(0o3777)


def make_image(folder):
    """What the Containerfile adds, and what the device plugin mounts: the driver and the library."""
    opt, etc = folder / "opt", folder / "etc"
    shutil.copytree(BUILD / "sim", opt / "driver", symlinks=True)
    placed = {
        "bin": (GPUSLICE, LIBRARY, CLIENT, SSHD, HERE / "rank.py"),
        "plugin": (LIBRARY,),
        "example": (KUBEFLOW / "image/allreduce.py",),
    }
    for place, files in placed.items():
        (opt / place).mkdir()
        for file in files:
            shutil.copy(file, opt / place)
    for name in ("alternatives", "openmpi"):
        shutil.copytree(Path("/etc", name), etc / name, symlinks=True)
    for name in ("ssh_config", "sshd_config"):
        write(etc / "ssh" / name, (KUBEFLOW / "image" / name).read_text())
    write(etc / "passwd", "root:x:0:0::/root:/bin/sh\nmpiuser:x:1000:1000::/home/mpiuser:/bin/sh\n")
    write(etc / "group", "root:x:0:\nmpiuser:x:1000:\n")
    write(etc / "hosts", "".join(f"{address} {host}.job {host}\n" for host, address in ADDRESSES.items()))
    write(etc / "nsswitch.conf", "hosts: files\n")
    write(etc / "ld.so.preload", "/opt/plugin/libgpuslice.so\n")
    # A login loses LD_LIBRARY_PATH, so the driver has to be in the loader's cache.
    script = 'mount -n --bind "$1" /opt && mount -n -t tmpfs cache /var/cache && "$2" -X -C "$3" /opt/driver'
    cache = etc / "ld.so.cache"
    subprocess.run(["unshare", "--mount", "sh", "-c", script, "sh", opt, LDCONFIG, cache], check=True)


class Pod:
    def __init__(self, test, image, host, key, memory):
        self.test, self.host, self.folder = test, host, test.new_folder()
        [job] = [job for job in RUNTIME["template"]["spec"]["replicatedJobs"] if job["name"] in host]
        spec = job["template"]["spec"]["template"]["spec"]
        [self.container], context = spec["containers"], spec["securityContext"]
        shutil.copytree(image / "etc", self.folder / "etc", symlinks=True)
        (self.folder / "opt").symlink_to(image / "opt")
        write(self.folder / "etc/gpuslice/slice.d/pod.conf", f"[gpu all]\nmemory = {memory}M\n")
        make_secret(self.folder / "secret", key, context["fsGroup"])
        self.environment = {"PATH": "/usr/bin:/bin", "HOME": "/home/mpiuser"}
        self.environment |= {variable["name"]: variable["value"] for variable in EXAMPLE["env"]}
        self.prefix = [
            *(HERE / "pod.sh", self.folder, host, RUNTIME["mlPolicy"]["mpi"]["sshAuthMountPath"]),
            *(mount["mountPath"] for mount in self.container["volumeMounts"]),
            *("--", "setpriv", f"--reuid={context['runAsUser']}", f"--regid={context['runAsGroup']}"),
            f"--groups={context['fsGroup']}",
            *"--no-new-privs --bounding-set=-all --inh-caps=-all --pdeathsig=keep".split(),
        ]

    def run(self, *command):
        return run([*self.prefix, *command], self.environment)

    def serve(self):
        """Starts the runtime's command, and waits as its readiness probe does."""
        sshd, *arguments = self.container["command"]
        self.test.assertEqual(sshd, "/usr/sbin/sshd")
        address = ADDRESSES[self.host]
        command = [*self.prefix, "/opt/bin/sshd", *arguments, "-o", f"ListenAddress={address}"]
        with open(self.folder / "log", "wb") as log:
            server = subprocess.Popen(command, env=self.environment, stdin=subprocess.DEVNULL, stderr=log)

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex((address, self.container["readinessProbe"]["tcpSocket"]["port"])) == 0

        self.test.addCleanup(self.test.eventually, lambda: not listens(), "sshd has ended")
        self.test.addCleanup(server.wait)
        self.test.addCleanup(server.kill)
        self.test.eventually(lambda: listens() or server.poll() is not None, "sshd listens")
        self.test.assertIsNone(server.poll(), (self.folder / "log").read_text())

    def lead(self, slots):
        """Gives the launcher what Trainer does."""
        write(self.folder / "etc/mpi/hostfile", "".join(f"{host}.job slots={slots}\n" for host in ADDRESSES))
        self.environment |= {
            "OMPI_MCA_orte_default_hostfile": "/etc/mpi/hostfile",
            "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
            "OMPI_MCA_orte_set_default_slots": str(slots),
            "OMPI_MCA_plm_rsh_args": "-o ConnectionAttempts=10",
            # Only for this rig: Open MPI otherwise leaves loopback out.
            "OMPI_MCA_btl_tcp_if_include": "lo",
            "OMPI_MCA_oob_tcp_if_include": "lo",
        }
