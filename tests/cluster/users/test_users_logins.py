"""However a process is started: real sshd, sudo, su, tmux, Jupyter and LDAP, and the real package."""

import importlib.util
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

from capping import GPU_CLIENT, PRELOAD, USERS, CappedCase, be, make_server, shell
from harness import BUILD, CARD, CONTEXT, PATIENCE, Job, answers, enter_own_network, fetch, main

UNPACKED = Path(__file__).resolve().parents[3] / "build/tools"
CAPS = "[user *]\nmemory = 4G\n[group students]\nmemory = 8G\n[user carol]\nmemory = 16G\n"
DIRECTORY = """dn: dc=lab
objectClass: domain
dc: lab

dn: uid=dora,dc=lab
objectClass: account
objectClass: posixAccount
uid: dora
cn: Dora
uidNumber: 1876400123
gidNumber: 1876400513
homeDirectory: /

dn: cn=gpu users,dc=lab
objectClass: posixGroup
cn: gpu users
gidNumber: 2000000001
memberUid: dora
"""


def setUpModule():
    """Installs what install.sh has only unpacked, into a layer over /usr."""
    make_server()
    shell(f"""
        mkdir -p /opt/usr /opt/work /run/sshd /run/nslcd
        mount -n -t overlay -o lowerdir=/usr,upperdir=/opt/usr,workdir=/opt/work usr /usr
        for part in usr/bin/sudo usr/libexec/sudo usr/sbin/sshd usr/sbin/slap* usr/sbin/nslcd usr/lib/ldap \
                usr/lib/*/libslapi* lib/*/libnss_ldap* etc/pam.d etc/ldap; do
            (cd {UNPACKED}; for file in $part; do
                [ ! -e $file ] || {{ mkdir -p /$(dirname $file); cp -a $file /$(dirname $file)/; }}; done)
        done 2>/dev/null
        echo 'alice ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers
        echo "127.0.0.1 $(uname -n)" >>/etc/hosts
        grep -q ^sshd: /etc/passwd || echo sshd:*:778:65534::/run/sshd:/bin/false >>/etc/passwd
        rm -f /etc/nologin
        ssh-keygen -q -t ed25519 -N '' -f /opt/key
        install -m 644 /opt/key.pub /etc/authorized_keys""")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class ServerCase(CappedCase):
    def serve(self, command, port=None):
        log = self.keep(open(self.new_folder() / "log", "w+"))
        server = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log, cwd="/")
        self.addCleanup(server.wait)
        self.addCleanup(server.kill)
        if port:
            self.eventually(lambda: server.poll() is not None or is_listening(port), f"{command} listens")
            self.assertIsNone(server.poll(), Path(log.name).read_text())
        return server

    def needs(self, *programs):
        for program in programs:
            if not shutil.which(program, path=self.environment["PATH"]):
                self.skipTest(f"needs {program}; see tests/cluster/users/install.sh")


class Logins(ServerCase):
    def start_sshd(self, port, pam):
        self.needs("sshd")
        options = [
            "HostKey=/opt/key",
            "AuthorizedKeysFile=/etc/authorized_keys",
            "StrictModes=no",
            f"UsePAM={pam}",
        ]
        words = [f"-o{option}" for option in (*options, f"ListenAddress=127.0.0.1:{port}")]
        self.serve(["/usr/sbin/sshd", "-D", "-e", "-f", "/dev/null", *words], port)
        quiet = "-oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null -oLogLevel=error -oBatchMode=yes"
        return f"ssh -F /dev/null -i /opt/key -p {port} {quiet}".split()

    def test_three_users_are_held_however_they_come_in(self):
        self.needs("sudo", "tmux", "su")
        plain = self.start_sshd(2201, "no")  # It was there before the caps.
        self.enable(CAPS)
        with_pam = self.start_sshd(2202, "yes")
        for user, cap in (("alice", 4096), ("bob", 8192), ("carol", 16384)):
            ways = (
                [*plain, f"{user}@127.0.0.1"],
                [*with_pam, f"{user}@127.0.0.1"],
                [*be("alice"), "sudo", "-u", user],
                ["su", "-", user, "-c"],
            )
            for way in ways:
                Job(self, way).client(program=GPU_CLIENT).do(f"alloc plain {600 - CONTEXT}")
            self.assert_room(self.client_of(user), cap - 600 * len(ways) - CONTEXT)
            result = Path(f"/opt/home/{user}/result")
            line = f"{GPU_CLIENT} view >{result}.new; mv {result}.new {result}"
            self.assert_succeeded(
                self.command(*be(user), "tmux", "-S", f"{result}.socket", "new", "-d", line)
            )
            self.eventually(result.exists, "tmux has run it")
            self.assertIn(f"total={cap}", result.read_text())

    def test_sudo_and_sshd_behave_as_before(self):
        self.needs("sudo")
        ssh = self.start_sshd(2203, "yes")
        facts = "id; env | grep -v ^SSH_; grep -E '^(NoNewPrivs|Seccomp)' /proc/self/status; exit 3"
        commands = (
            [*be("alice"), "sudo", "sh", "-c", facts],
            [*be("bob"), "sudo", "-n", "true"],
            [*ssh, "alice@127.0.0.1", f"sudo sh -c {shlex.quote(facts)}"],
        )
        before = [vars(self.command(*command)) for command in commands]
        self.assertEqual([result["returncode"] for result in before], [3, 1, 3], before)
        self.enable(CAPS)
        self.assertEqual([vars(self.command(*command)) for command in commands], before)
        self.assertEqual(answers(self.command(*be("alice"), "sudo", GPU_CLIENT, "view"))[0].total, CARD)

    def test_a_login_ends_although_its_process_had_a_keeper(self):
        ssh = self.start_sshd(2204, "no")
        self.enable(CAPS)
        self.assert_succeeded(self.command(*ssh, "bob@127.0.0.1", f"{GPU_CLIENT} 'alloc plain 100'"))
        self.eventually(lambda: [job["user"] for job in self.history()] == ["bob"], "it is recorded")


class Directory(ServerCase):
    def test_users_and_groups_from_ldap_keep_their_caps_when_it_is_away(self):
        self.needs("slapd", "nslcd")
        folder = self.new_folder()
        schemas = "".join(f"include /etc/ldap/schema/{name}.schema\n" for name in ("core", "cosine", "nis"))
        (folder / "slapd.conf").write_text(
            f"{schemas}modulepath /usr/lib/ldap\nmoduleload back_mdb\n"
            f"database mdb\nsuffix dc=lab\ndirectory {folder}\n"
        )
        subprocess.run(
            ["/usr/sbin/slapadd", "-f", folder / "slapd.conf"], input=DIRECTORY.encode(), check=True
        )
        self.serve(["slapd", "-d", "0", "-f", folder / "slapd.conf", "-h", "ldap://127.0.0.1:3890"], 3890)
        Path("/etc/nslcd.conf").write_text("uri ldap://127.0.0.1:3890\nbase dc=lab\n")
        switch = Path("/etc/nsswitch.conf")
        self.addCleanup(switch.write_text, switch.read_text())
        switch.write_text("passwd: files ldap\ngroup: files ldap\nhosts: files\n")
        nslcd = self.serve(["nslcd", "--nofork"])
        self.eventually(lambda: self.command("id", "dora").returncode == 0, "the directory answers")
        dora = 1876400123
        self.enable("[user *]\nmemory = 8G\n[group GPU Users]\nmemory = 2G\n")
        client = self.client_of(dora, holding=1024)
        self.assert_room(client, 1024)
        self.assertEqual(self.slices()["user-dora"]["user"], "dora")
        self.assertIn(("dora", dora), [(user["user"], user["uid"]) for user in self.overview()["users"]])
        self.write("[user *]\nmemory = 8G\n[user dora]\nmemory = 3G\n")
        self.sees(client, 3072)
        nslcd.kill()
        nslcd.wait()
        self.assertEqual(self.size_seen_by(dora), 3072)


class Jupyter(ServerCase):
    SETUP = """import ctypes
cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
def allocate(mebibytes):
    return cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(mebibytes << 20))"""

    def post(self, resource):
        return fetch(f"http://127.0.0.1:8888/api/{resource}?token=secret", b"{}", 2 * PATIENCE)

    def shut_down(self, server):
        """Not by SIGTERM: Jupyter's handler logs, and is lost if it interrupts another line of the log."""
        self.post("shutdown")
        self.assertEqual(server.wait(PATIENCE), 0)

    def kernel(self):
        import websocket

        kernel = json.loads(self.post("kernels"))["id"]
        address = f"ws://127.0.0.1:8888/api/kernels/{kernel}/channels?token=secret"
        channel = self.keep(websocket.create_connection(address, 2 * PATIENCE, http_no_proxy=["127.0.0.1"]))

        def evaluate(expression, code=""):
            header = {"msg_id": os.urandom(8).hex(), "msg_type": "execute_request", "version": "5.3"}
            content = {"code": code, "silent": False, "user_expressions": {"it": expression}}
            message = {"header": header, "parent_header": {}, "metadata": {}, "content": content}
            channel.send(json.dumps(message | {"channel": "shell"}))
            while (answer := json.loads(channel.recv()))["msg_type"] != "execute_reply":
                pass
            self.assertEqual(answer["content"]["status"], "ok", answer)
            return int(answer["content"]["user_expressions"]["it"]["data"]["text/plain"])

        evaluate("0", self.SETUP)
        return evaluate

    def test_kernels_share_the_cap_and_a_forgotten_one_gives_its_memory_up(self):
        if not all(map(importlib.util.find_spec, ("jupyter_server", "ipykernel", "websocket"))):
            self.skipTest("needs Jupyter; see tests/cluster/users/install.sh")
        home = ["HOME=/opt/home/alice", "JUPYTER_TOKEN=secret"]
        server = self.serve(
            [*be("alice"), *home, sys.executable, "-m", "jupyter_server", "--ip=127.0.0.1"], 8888
        )
        self.addCleanup(self.shut_down, server)
        self.enable(CAPS)
        forgotten, active = self.kernel(), self.kernel()
        self.assertEqual([forgotten("allocate(2000)"), active("allocate(2000)")], [0, 2])
        self.write("[user *]\nmemory = 4G\nsuspend_when_idle = 2s\n")
        self.eventually(
            lambda: active("allocate(2)") == 0 and self.used("user-alice") < 2000, "the other is suspended"
        )
        self.assertEqual(active("allocate(2000)"), 0)
        self.assertEqual(forgotten("allocate(2)"), 0)


class Package(ServerCase):
    def test_an_upgrade_leaves_no_moment_without_the_library_and_removal_disables(self):
        self.needs("cpack", "dpkg")
        folder = self.new_folder()
        only_core = ["-D", "CPACK_COMPONENTS_ALL=core", "-D", "CPACK_DEBIAN_PACKAGE_SHLIBDEPS=OFF"]
        self.assert_succeeded(
            self.command("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder, *only_core)
        )
        dpkg = ["dpkg", f"--admindir={self.new_folder()}", "--force-unsafe-io"]
        install = [*dpkg, "--install", *folder.glob("gpuslice_*.deb")]
        PRELOAD.write_text("libm.so.6\n")
        self.assert_succeeded(self.command(*install))
        self.write(CAPS)
        self.assert_succeeded(self.command("/usr/bin/gpuslice", "users", "enable"))
        client = self.client_of("alice", holding=1024)
        done, seen = threading.Event(), []

        def watch():
            while not done.is_set():
                result = self.command("grep", "-q", "/usr/lib/.*libgpuslice.so", "/proc/self/maps")
                seen.append((result.returncode, result.stderr))

        watcher = threading.Thread(target=watch)
        watcher.start()
        upgrades = [self.command(*install) for _ in range(3)]
        done.set()
        watcher.join()
        self.assertEqual(([u.returncode for u in upgrades], set(seen)), ([0] * 3, {(0, "")}))
        self.assert_room(self.client_of("alice"), 3072 - CONTEXT)
        removal = self.command(*dpkg, "--remove", "gpuslice")
        self.assert_succeeded(removal)
        self.assertNotIn("ld.so", removal.stderr)
        self.assertEqual((PRELOAD.read_text(), os.listdir(USERS.parent)), ("libm.so.6\n", [USERS.name]))
        self.sees(client, CARD)


if __name__ == "__main__":
    if os.geteuid() or not shutil.which("ip", path="/usr/sbin:/sbin:/usr/bin"):
        print("skipped: needs root and ip")
        sys.exit(77)
    enter_own_network(
        shutil.which("ip", path="/usr/sbin:/sbin:/usr/bin"), "--pid", "--kill-child", "--mount-proc"
    )
    main()
