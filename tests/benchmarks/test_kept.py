from tests.benchmarks import kept


def test_figures_are_reused_until_the_code_changes(tmp_path, monkeypatch):
    def after_a_restart(figure):
        kept.code_version.cache_clear()
        return kept.kept_figures(tmp_path / "figure.json", lambda: figure)

    monkeypatch.setattr(kept, "BENCHMARKS", tmp_path)
    assert (after_a_restart(1), after_a_restart(2)) == (1, 1)
    (tmp_path / "experiment.py").write_text("STEPS = 2")
    assert after_a_restart(3) == 3
