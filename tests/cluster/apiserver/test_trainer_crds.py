"""A real API server judges the runtime and the example by Kubeflow Trainer's own CRDs.

TEST_TRAINER_CRDS names a folder with the files of Trainer's manifests/base/crds.
"""

import os
import sys
from pathlib import Path

from control_plane import ClusterCase, main
from manifests import KUBEFLOW, REPOSITORY, RUNTIMES, containers_of, example, runtime_in

FOLDER = Path(os.environ.get("TEST_TRAINER_CRDS", REPOSITORY.parent / "shared/oracles/kubeflow-trainer"))
CRDS = [
    FOLDER.resolve() / f"trainer.kubeflow.org_{plural}.yaml"
    for plural in ("clustertrainingruntimes", "trainjobs")
]


class Trainer(ClusterCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        files = [f"--filename={path}" for path in CRDS]
        for words in (["apply", "--server-side"], ["wait", "--for=condition=established", "--timeout=2m"]):
            result = cls.kubectl(*words, *files)
            assert result.returncode == 0, result.stderr

    def test_the_runtimes_and_the_example_are_accepted(self):
        self.assert_accepted(*map(runtime_in, RUNTIMES), example())

    def test_a_misspelt_field_would_be_noticed(self):
        runtime = runtime_in(KUBEFLOW)
        containers_of(runtime)[0]["securityContext"]["readonlyRootFilesystem"] = True
        self.assert_rejected(runtime, "unknown field")
        job = example()
        job["spec"]["trainer"]["nodes"] = 2
        self.assert_rejected(job, "unknown field")


if __name__ == "__main__":
    if not all(path.exists() for path in CRDS):
        print("skipped: set TEST_TRAINER_CRDS to a folder with Kubeflow Trainer's CRDs")
        sys.exit(77)
    main()
