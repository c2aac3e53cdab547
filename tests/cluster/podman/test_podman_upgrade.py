"""The host's gpuslice is replaced while a container has the old library mounted."""

from engine import IMAGE, Containers, Rootful, main
from harness import CLIENT, CONTEXT, GPUSLICE, LIBRARY, OUT_OF_MEMORY, codes
from images import glibc_image
from installation import Installation, has_replaced_library

GIB = 1024


class UnderEachEngine:
    def setUp(self):
        super().setUp()
        self.installation = Installation(self)
        self.assert_succeeded(self.command(self.installation.gpuslice, "cdi", "generate"))

    def test_containers_stay_held_and_the_old_specs_start_new_ones(self):
        old = self.container("gpu=0-40g")
        old.do("alloc plain 4096")
        self.installation.upgrade()
        new = self.container("gpu=0-40g")
        self.assert_room(new, 40 * GIB - CONTEXT)
        self.assertEqual([has_replaced_library(client.pid) for client in (old, new)], [True, False])
        self.assertEqual(self.used(old.name), 4 * GIB + CONTEXT)
        self.assert_not_started(self.contain("gpu=0-10g", "ls"), old.name)

        room = 36 * GIB - 2 * CONTEXT
        steps = [f"alloc plain {room + 2}", f"alloc plain {room}"]
        late = self.command(*self.engine.words, "exec", old.name, "gpu-client", *steps)
        self.assertEqual(codes(late), [OUT_OF_MEMORY, 0], late.stderr)
        old.kill()
        self.assertEqual(list(self.slices()), [new.name])

    def test_a_slice_nested_in_an_old_container_is_charged_once(self):
        tools = glibc_image(self.new_folder(), GPUSLICE, LIBRARY, CLIENT, "sh", "env")
        old = self.container("gpu=0-10g", image=self.engine.load(f"{IMAGE}-with-gpuslice", tools))
        self.installation.upgrade()
        steps = [f"alloc plain {2 * GIB - CONTEXT}", "alloc plain 2"]
        nested = ["gpuslice", "run", "--memory", "2G", "--", "gpu-client", *steps]
        result = self.command(*self.engine.words, "exec", old.name, *nested)
        self.assertEqual(codes(result), [0, OUT_OF_MEMORY], result.stderr)


class RootlessRunc(UnderEachEngine, Containers):
    pass


class RootfulCrun(UnderEachEngine, Rootful):
    pass


if __name__ == "__main__":
    main()
