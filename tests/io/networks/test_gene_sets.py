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


def test_tabs_alone_separate(write):
    text = 'yeast\tna\tARG5,6\tDUR1,2\ns1\t"de novo" synthesis\tA\ns2\t"open\tC\tD\n'
    expected = {"yeast": ["ARG5,6", "DUR1,2"], "s1": ["A"], "s2": ["C", "D"]}
    assert read_gene_sets(write("s.gmt", text)) == expected
