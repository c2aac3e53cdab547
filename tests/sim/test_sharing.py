"""Shared memory is charged once, for as long as it lives."""

from harness import CONTEXT, main, under_each_enforcer, under_the_supervisor_alone

SHARED = 2048
ROOM = 4096 - CONTEXT


@under_the_supervisor_alone
@under_each_enforcer
class Sharing:
    def setUp(self):
        super().setUp()
        self.slice = self.job("--memory 4G")
        self.owner, self.importer = self.slice.client(), self.slice.client()
        self.importer.do("device 0")

    def share_by_ipc(self):
        held = self.owner.do(f"alloc plain {SHARED}")
        return self.importer.do(f"ipc-open {self.owner.do(f'ipc-get {held.id}').handle}")

    def send_descriptor(self):
        self.owner.do(f"export {self.owner.do(f'alloc vmm {SHARED}').id} {self.slice.sockets[0]}")

    def receive_descriptor(self):
        return self.importer.do(f"import {self.slice.sockets[1]}")

    def share_by_descriptor(self):
        self.send_descriptor()
        return self.receive_descriptor()

    def outlive_the_owners_free(self, imported):
        self.assert_room(self.importer, ROOM - CONTEXT - SHARED)
        self.owner.do("free-all")
        self.assert_room(self.owner, ROOM - CONTEXT - SHARED)
        self.importer.do(f"free {imported.id}")
        self.assert_room(self.owner, ROOM - CONTEXT)

    def outlive_the_owner(self, imported):
        self.owner.kill()
        self.assert_room(self.importer, ROOM - SHARED)
        self.importer.do(f"free {imported.id}")
        self.assert_room(self.importer, ROOM)

    def outlive_the_importer(self):
        self.importer.kill()
        self.assert_room(self.owner, ROOM - SHARED)
        self.owner.do("free-all")
        self.assert_room(self.owner, ROOM)

    def test_ipc_when_the_owner_frees(self):
        self.outlive_the_owners_free(self.share_by_ipc())

    def test_ipc_when_the_owner_dies(self):
        self.outlive_the_owner(self.share_by_ipc())

    def test_ipc_when_the_importer_dies(self):
        self.share_by_ipc()
        self.outlive_the_importer()

    def test_descriptor_when_the_owner_frees(self):
        self.outlive_the_owners_free(self.share_by_descriptor())

    def test_descriptor_when_the_owner_dies(self):
        self.outlive_the_owner(self.share_by_descriptor())

    def test_descriptor_when_the_importer_dies(self):
        self.share_by_descriptor()
        self.outlive_the_importer()

    def test_a_descriptor_in_flight_keeps_the_charge(self):
        self.send_descriptor()
        self.owner.kill()
        self.assert_room(self.importer, ROOM - SHARED)
        self.outlive_the_owner(self.receive_descriptor())

    def test_memory_lent_to_another_slice_is_charged_to_the_lender(self):
        borrower = self.job("--memory 4G").client()
        self.owner.do(f"alloc plain {SHARED}")
        borrower.do(f"ipc-open {self.owner.do('ipc-get 0').handle}")
        self.assert_room(self.owner, ROOM - CONTEXT - SHARED)
        self.assert_room(borrower, ROOM)

    def test_repeated_sharing_leaves_nothing_behind(self):
        for share in [self.share_by_ipc, self.share_by_descriptor] * 50:
            share()
            self.owner.do("free-all")
            self.importer.do("free-all")
        self.assertEqual(self.used(self.slice.name), 2 * CONTEXT)


if __name__ == "__main__":
    main()
