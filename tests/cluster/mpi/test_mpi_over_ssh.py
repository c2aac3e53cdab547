"""Real mpirun starts ranks through real sshd, in the pods of the Kubeflow runtime."""

import os
import re

from harness import CARD, CONTEXT, ENFORCERS, OUT_OF_MEMORY, Case
from launching import main, program, ranks_of, skip_all
from pods import ADDRESSES, EXAMPLE, Pod, make_image, make_key

MPIRUN = ["mpirun", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
RANK = ["python3", "/opt/bin/rank.py", "/opt/bin/gpu-client"]
QUOTAS = dict(zip(ADDRESSES, (4096, 6144, 3072), strict=True))


class Pods(Case):
    def setUp(self):
        super().setUp()
        self.image, self.key = self.new_folder(), make_key(self.new_folder())
        make_image(self.image)
        self.launcher, *self.nodes = (Pod(self, self.image, h, self.key, q) for h, q in QUOTAS.items())

    def start(self, slots):
        for node in self.nodes:
            node.serve()
        self.launcher.lead(slots)

    def test_the_example_runs(self):
        self.assertEqual(EXAMPLE["numNodes"], len(QUOTAS))
        self.start(EXAMPLE["numProcPerNode"])
        result = self.launcher.run(*EXAMPLE["command"])
        self.assert_succeeded(result)
        expected = [f"rank {n} on {host}: {QUOTAS[host]} of 13312 MiB" for n, host in enumerate(QUOTAS)]
        # Open MPI prints this, and goes on, when its ssh has set its own group and started first.
        errors = re.sub(r".* Warning: setpgid\(.*\) failed in parent .*\n", "", result.stderr)
        self.assertEqual((result.stdout.splitlines(), errors), (expected, ""))

    def test_ranks_stay_inside_their_own_pods_slice_with_no_variable(self):
        self.start(slots=2)
        self.launcher.environment["SET_ON_THE_LAUNCHER"] = "1"
        ranks = ranks_of(self.launcher.run(*MPIRUN, *RANK, *["1024", str(CARD)] * 3))
        for (host, quota), modest, greedy in zip(QUOTAS.items(), ranks[::2], ranks[1::2], strict=True):
            self.assertEqual((modest.host, modest.total, modest.code, modest.granted), (host, quota, 0, 1024))
            rest = quota - 2 * CONTEXT - 1024
            self.assertEqual((greedy.host, greedy.code, greedy.granted), (host, OUT_OF_MEMORY, rest))
        self.assertEqual({rank.granted_to_all for rank in ranks}, {sum(QUOTAS.values()) - 6 * CONTEXT})
        for rank in ranks[2:]:
            self.assertIn("SSH_CONNECTION", rank.environment)
            self.assertEqual([n for n in rank.environment if n.startswith(("SET_", "GPUSLICE", "LD_"))], [])

    def test_ranks_divide_their_pods_slice(self):
        self.start(slots=2)
        for enforcer in ENFORCERS:
            with self.subTest(enforcer):
                slicing = f"/opt/bin/gpuslice run --enforce {enforcer} --gpus local-rank --memory 50% --"
                ranks = ranks_of(self.launcher.run(*MPIRUN, *slicing.split(), *RANK, str(CARD)))
                halves = [(host, quota // 2 - CONTEXT) for host, quota in QUOTAS.items() for _ in range(2)]
                self.assertEqual([(rank.host, rank.granted) for rank in ranks], halves)

    def test_a_login_is_unprivileged_and_can_write_only_the_volumes(self):
        self.nodes[0].serve()
        script = "id -u; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; for f in /tmp /var/tmp ~ ~/.ssh; do "
        result = self.launcher.run("ssh", "job-node-0-0.job", script + "test ! -w $f || echo $f; done")
        self.assert_succeeded(result)
        self.assertEqual(
            result.stdout.split(), ["1000", "CapBnd:", "0" * 16, "NoNewPrivs:", "1", "/tmp", "/home/mpiuser"]
        )

    def test_pods_of_different_trainjobs_refuse_each_other(self):
        self.nodes[0].serve()
        stranger = Pod(self, self.image, self.launcher.host, make_key(self.new_folder()), 1024)
        trusting = [
            "-oStrictHostKeyChecking=no",
            "-oKnownHostsCommand=none",
            "-oUserKnownHostsFile=/tmp/hosts",
        ]
        for options, refusal in (([], "Host key verification failed"), (trusting, "Permission denied")):
            result = stranger.run("ssh", *options, "job-node-0-0.job", "echo", "ran")
            self.assertEqual((result.returncode, result.stdout), (255, ""))
            self.assertIn(refusal, result.stderr)


if __name__ == "__main__":
    program("mpirun.openmpi")
    program("ssh")
    if os.geteuid() != 0:
        skip_all("root, to become the pods' user")
    main()
