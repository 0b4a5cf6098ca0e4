"""A mistake gets one message, and costs the user nothing that they had."""

import signal
from pathlib import Path

import pytest

from skde.cli import analysis, findings
from skde.cli.messages import translate
from skde.cli.settings import literal

RUN = "run cells.h5ad --out out --reference ctrl"
LIMMA = f"{RUN} --method limma"


@pytest.fixture
def no_counts_read(monkeypatch):
    monkeypatch.setattr(analysis, "sum_cells", lambda *_: pytest.fail("the counts were read"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run cells.h5ad --out out", "The levels are: 'ctrl', 'stim'"),
        ("run cells.h5ad --out out --reference CTRL", "Did you mean 'ctrl'?"),
        ("run absent.h5ad --out out", "does not exist"),
        ("run edges.tsv --out out --reference ctrl", "edges.tsv"),
        (f"{RUN} --method deseq", "'deseq2'"),
        (f"{RUN} --condition conditon", "Unknown --condition column 'conditon'. Did you mean"),
        (f"{RUN} --sample pair", 'use --design "~ pair + condition"'),
        (f"{RUN} --design '~ pairs + condition'", "Did you mean 'pair'"),
        (f"{RUN} --design '~ exit(1) + condition'", "is not allowed"),
        (f"{RUN} --method mast", "--set unit=cell"),
        (f"{RUN} --set evidence=mast", "--set unit=cell"),
        (f"{RUN} --set evidence=precomputed", "Unknown evidence"),
        (f"{RUN} --set alpah=0.1", "Did you mean 'alpha'"),
        (f"{RUN} --set alpha=5", "between 0 and 1"),
        (f"{RUN} --set alpha", "PARAM=VALUE"),
        (f"{RUN} --set alpha=0.1 --set alpha=0.2", "twice"),
        (f"{RUN} --set sample_key=pair", "use --sample"),
        (f"{RUN} --set limma.alpha=0.1", "Unknown method in this run"),
        (f"{RUN} --organism human", "needs --gene-network"),
        (f"{LIMMA} --set evidence=ttest", "Unknown parameter of limma"),
        (f"{LIMMA} --gene-network edges.tsv", "cannot use a network"),
        (f"{LIMMA} --cell-network none", "cannot use a network"),
        (f"{LIMMA} --out edges.tsv/out", "Cannot write to --out"),
    ],
)
def test_mistakes_stop_before_the_counts_are_read(skde_, cells, no_counts_read, line, message):
    Path("edges.tsv").write_text("a\tb\ng1\tg2\n")
    output = skde_(line, fails=True)
    assert message in output and output.count("Error:") == 1
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("column", "option"),
    [("cell_type", "--cell-type none"), ("sample", "--sample none"), ("condition", "--condition")],
)
def test_a_missing_column_names_its_option(skde_, cells, column, option):
    del cells.obs[column]
    cells.write_h5ad("cells.h5ad")
    output = skde_(LIMMA, fails=True)
    assert option in output and "_key" not in output


def test_a_covariate_is_never_ignored(skde_, cells):
    output = skde_(f"{RUN} --method ttest --design '~ age + condition'", fails=True)
    assert "takes no covariates" in output and "--method limma" in output


def test_traceback_is_there_on_request(skde_, cells):
    with pytest.raises(ValueError, match="Unknown layer"):
        skde_(f"--traceback {LIMMA} --layer counts")


def test_an_input_is_never_overwritten(skde_, cells, no_counts_read):
    Path("out").mkdir()
    Path("out/results.tsv").write_text("sample\tbatch\n")
    assert "is an input" in skde_(f"{LIMMA} --metadata out/../out/results.tsv", fails=True)
    assert Path("out/results.tsv").read_text() == "sample\tbatch\n"


def contents():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def test_an_interrupted_run_leaves_the_earlier_files_whole(skde_, cells, monkeypatch):
    skde_(LIMMA)
    before = contents()
    with monkeypatch.context() as patch:
        patch.setattr(findings, "write_record", lambda *_, **__: signal.raise_signal(signal.SIGINT))
        assert "Aborted" in skde_(f"{LIMMA} --reference stim", fails=True)
    assert contents() == before

    replace = Path.replace

    def interrupted(self, target):
        if target.parent.name == "out":
            signal.raise_signal(signal.SIGINT)
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    skde_(f"{LIMMA} --reference stim")
    assert all(contents()[name] != before[name] for name in before)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("FALSE", False),
        (" none", None),
        ("['A', 'B']", ["A", "B"]),
        ("trend", "trend"),
        ("1 + 1", "1 + 1"),
        ("open('x', 'w')", "open('x', 'w')"),
    ],
)
def test_values_are_literals(text, value):
    assert literal(text) == value


@pytest.mark.parametrize(
    ("message", "translated"),
    [
        ("Name it with sample_key.", "Name it with --sample."),
        ("Set layer='raw counts'.", 'Use --layer "raw counts".'),
        ("Use Dream(design='~ a + (1|b)').", 'Use --method dream --design "~ a + (1|b)".'),
        ("Lower min_cells.", "Lower min_cells.\n(min_cells is --set min_cells=VALUE)"),
        (
            "The column 'sample_key' is a cell's design.",
            "The column 'sample_key' is a cell's design.",
        ),
        ("data/id_column.csv: is empty.", "data/id_column.csv: is empty."),
    ],
)
def test_messages_name_options_but_keep_the_users_words(message, translated):
    assert translate(message) == translated
