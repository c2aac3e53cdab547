"""The plugin's CDI names, applied by a real engine. The guest's containerd is too old to know CDI."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "podman"))

import engine
from harness import CONTEXT
from peer import PLUGIN, PREFIX, PluginCase


class CdiDelivery(PluginCase, engine.Rootful):
    container = engine.Rootful.container

    def test_the_names_of_two_profiles_add_up(self):
        self.options.remove(f"--cdi-dir={self.specs}")
        engine.SHARED_STATE.chmod(0o755)  # As the kubelet makes it.
        config = "[kubernetes]\ndelivery = cdi\n[gpu all]\nslices = 2 x 20g, 4 x 10g\n"
        small, large = self.start(config, "10g", "20g")
        held = {"10g": small.ids(1)[:2], "20g": large.ids(1)[:1]}
        names = small.allocate(held["10g"]).cdi + large.allocate(held["20g"]).cdi
        self.kubelet.pods["team", "mixed", "main"] = {PREFIX + name: ids for name, ids in held.items()}
        small.prestart(held["10g"])
        large.prestart(held["20g"])
        client = self.container(" ".join(names), "--user=1000", "--read-only")
        self.assert_room(client, 40960 - CONTEXT)
        self.assertEqual(self.used("team/mixed/main", gpu=1), CONTEXT)


if __name__ == "__main__":
    if not Path(PLUGIN).exists():
        engine.skip("built without the device plugin")
    engine.main()
