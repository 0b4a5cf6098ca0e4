import pytest

from skde.io import read_gene_sets


def test_gmt_from_a_spreadsheet(write):
    text = '\ufeff"one, two"\turl\tA\t NA \tA\t\r\n\r\nthree\t\tB,1.0\t\t\r\n\t\t\t\r\n'
    assert read_gene_sets(write("s.gmt", text)) == {"one, two": ["A", "NA"], "three": ["B"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [("one,url,A,B\n", "separated by tabs"), ("one\t\tA\none\t\tB\n", "line 2 repeats")],
)
def test_mistakes(write, text, message):
    with pytest.raises(ValueError, match=message):
        read_gene_sets(write("s.gmt", text))


def test_hallmark(shared):
    sets = read_gene_sets(shared / "data/genesets/h.all.v7.0.symbols.gmt")
    assert len(sets) == 50
    assert len(sets["HALLMARK_TNFA_SIGNALING_VIA_NFKB"]) == 200
