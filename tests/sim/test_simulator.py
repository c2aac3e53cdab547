"""The simulator itself, without gpuslice: the other tests are only as good as it is."""

import signal

from harness import (
    CARD,
    CLIENT,
    CONTEXT,
    RAW_CLIENT,
    SIMULATOR,
    Case,
    Job,
    Process,
    answers,
    codes,
    main,
    uuid,
)

FASTEST = 1


class Simulator(Case):
    def test_exit_status_and_fatal_signal_pass_through(self):
        self.assertEqual(self.command(SIMULATOR, "--", "sh", "-c", "exit 7").returncode, 7)
        self.assertEqual(self.command(SIMULATOR, "--", "sh", "-c", "kill $$").returncode, -signal.SIGTERM)
        self.assertEqual(self.command(SIMULATOR, "--", "/no/such/program").returncode, 127)

    def test_signals_reach_the_command(self):
        job = Job(self, [SIMULATOR, "--"])
        job.ask("trap 'exit 9' USR1; echo; while :; do sleep 0.01; done")
        job.popen.send_signal(signal.SIGUSR1)
        self.assertEqual(job.finish(), 9)

    def test_a_card_has_exactly_80_gib(self):
        result = self.command(RAW_CLIENT, f"alloc plain {CARD}", "alloc plain 2", "device 1", "alloc plain 2")
        self.assertEqual(codes(result), [0, 0x51, 0, 0])

    def test_memory_lives_as_long_as_the_descriptor(self):
        client = self.unmanaged()
        client.do("alloc plain 101")
        child = Process(self, client.do("fork").pid)
        client.kill()
        self.assertEqual(self.used_on_card(FASTEST), CONTEXT + 102)
        child.kill()
        self.assertEqual(self.used_on_card(FASTEST), 0)

    def test_shared_memory_lives_until_its_last_holder_lets_go(self):
        job = Job(self, ())
        owner, importer = job.client(), job.client()
        owner.do("alloc plain 100")
        owner.do("alloc vmm 200")
        importer.do(f"ipc-open {owner.do('ipc-get 0').handle}")
        owner.do(f"export 1 {job.sockets[0]}")
        owner.kill()
        importer.do(f"import {job.sockets[1]}")
        self.assertEqual(self.used_on_card(FASTEST), CONTEXT + 300)
        importer.do("free-all")
        self.assertEqual(self.used_on_card(FASTEST), CONTEXT)

    def test_visible_devices_and_order(self):
        for visible, order, first in [
            ("0", "FASTEST_FIRST", 1),
            ("0", "PCI_BUS_ID", 0),
            ("1,0", "PCI_BUS_ID", 1),
            (uuid(0), "FASTEST_FIRST", 0),
            (uuid(1)[:8], "PCI_BUS_ID", 1),
        ]:
            with self.subTest(visible=visible, order=order):
                result = self.command(CLIENT, "view", CUDA_VISIBLE_DEVICES=visible, CUDA_DEVICE_ORDER=order)
                self.assertEqual(answers(result)[0].uuid, uuid(first))


if __name__ == "__main__":
    main("--gpus", "2", "--fastest-last")
