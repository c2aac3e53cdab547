"""Ways in which a limit could go missing with nothing said."""

from pathlib import Path

from harness import (
    CLIENT,
    LIBRARY,
    Case,
    bare_environment,
    codes,
    main,
    needs_root,
    under_each_enforcer,
    unsanitized,
)


class Options(Case):
    def test_a_limit_is_not_taken_for_a_missing_value(self):
        self.assert_refused(self.run_sliced("--name --memory=1G", "echo", "ran"), "--name needs a value")


@needs_root
class AdministratorsFiles(Case):
    enforcer = "supervisor"

    def setUp(self):
        super().setUp()
        self.mount_administrators_folder()

    def configure(self, text):
        Path("/etc/gpuslice/slice.d/pod.conf").write_text(
            f"{text}[slice]\nledger = {self.new_folder()}/pod\n"
        )

    def test_a_file_added_after_a_supervised_job_began_denies_the_gpu(self):
        job = self.job("--memory 8G")
        self.configure("[gpu all]\nmemory = 2G\n")
        self.assertNotEqual(job.client().attempt("alloc plain 64"), 0)
        self.assertIn("supervisor started without the limits in /etc/gpuslice/slice.d", job.errors())

    def test_a_key_is_a_duplicate_whatever_the_case_of_its_section(self):
        self.configure("[gpu all]\nmemory = 2G\n[gpu ALL]\nmemory = 4G\n")
        result = self.command(*bare_environment(f"LD_PRELOAD={LIBRARY}"), CLIENT, "alloc plain 64")
        self.assertNotEqual(codes(result), [0])
        self.assertRegex(result.stderr, r"pod\.conf:4: .*memory.*line 2")


@under_each_enforcer
class DeepBinding:
    @unsanitized
    def test_it_is_warned_of_once_and_only_under_a_share(self):
        steps = ["deepbind", "alloc plain 64", "launch 1 2", "nvml 0"]
        for options, warnings in (("--compute 50", 1), ("", 0)):
            with self.subTest(options):
                result = self.run_sliced(f"--memory 2G {options}", CLIENT, *steps)
                self.assert_succeeded(result)
                self.assertEqual(len(result.stderr.splitlines()), warnings, result.stderr)
                self.assertEqual(result.stderr.count("RTLD_DEEPBIND"), warnings)

    def test_a_share_alone_brings_no_warning(self):
        result = self.run_sliced("--memory 2G --compute 50", CLIENT, "launch 1 2")
        self.assertEqual((result.returncode, result.stderr), (0, ""))


if __name__ == "__main__":
    main()
