import csv
import gzip

import pandas as pd
import pytest

from skde.io import read_network

EDGES = [["B cell", "CD4 T"], ["CD4 T", "NA"]]


@pytest.mark.parametrize(
    "text",
    [
        "B cell\tCD4 T\nCD4 T\tNA\n",
        "a,b\nB cell,CD4 T\nCD4 T,NA\n",
        "gene_a,gene_b\nB cell,CD4 T\nCD4 T,NA\nNA,CD4 T\nNA,NA\n",
        "\ufeff Target ; SOURCE \r\nCD4 T; B cell\r\n\r\nNA;CD4 T\r\n;\r\n",
        '"","from","to"\n"1","B cell","CD4 T"\n"2","CD4 T","NA"\n',
        "# made by hand\n#cell_type_1\tkind\tcell_type_2\nB cell\tx\tCD4 T\nCD4 T\ty\tNA\n",
        '"B cell" "CD4 T"\n"CD4 T"   NA\n',
        ",B cell,CD4 T,NA\nB cell,1,1,0\nCD4 T,1,1,1\nNA,0,1,1\n",
        "b cell\tcd4 t\tna\nB cell\t0\t1\t0\nCD4 T\t0\t0\t1\nNA\t0\t0\t0\n",
    ],
)
def test_every_spelling_gives_the_same_edges(write, text):
    assert read_network(write("net.txt", text)).to_numpy().tolist() == EDGES


@pytest.mark.parametrize(
    "text",
    [
        "A B 0.5\nB C 2\n",
        "gene1;gene2;Weight\nA;B;0,25\nB;C;2\nB;A;0,5\nA;C;0\n",
        ",A,B,C\nA,0,0.5,\nB,0.5,0,2\nC,0,2,0\n",
    ],
)
def test_weights(write, text):
    path = write("net.txt", text)
    assert read_network(path).to_numpy().tolist() == [["A", "B", 0.5], ["B", "C", 2]]
    assert read_network(path, min_score=1).to_numpy().tolist() == [["B", "C", 2]]


def test_other_numbers_are_not_weights(write):
    with pytest.warns(UserWarning, match="ignored 'pubmed'"):
        network = read_network(write("net.csv", "source,target,pubmed\n7157,4193,10075675\n"))
    assert network.to_numpy().tolist() == [["7157", "4193"]]


def test_sif(write):
    network = read_network(write("net.SIF.gz", gzip.compress(b"A pp B C\nlonely\nC pd D\n")))
    assert network.to_numpy().tolist() == [["A", "B"], ["A", "C"], ["C", "D"]]


def test_string_takes_symbols_from_its_info_file(write):
    links = "protein1 protein2 combined_score\n9606.P1 9606.P2 700\n9606.P1 9606.P3 699\n"
    path = write("9606.protein.links.v12.0.txt", links)
    with pytest.warns(UserWarning, match="protein.info"):
        assert list(read_network(path)["gene_b"]) == ["P2", "P3"]
    info = "#string_protein_id\tpreferred_name\tannotation\n"
    info += '9606.P1\tTP53\t"open\n9606.P2\tMDM2\tx\n9606.P3\tATM\tx\n'
    named = read_network(path, string_info=write("names.txt", info), min_score=700)
    write("9606.protein.info.v12.0.txt", info)
    beside = read_network(path, organism="human", min_score=0.7)
    assert named.to_numpy().tolist() == beside.to_numpy().tolist() == [["TP53", "MDM2"]]


def test_mitab_filters(write):
    def line(b, taxon, score, negative="false"):
        cells = ["-"] * 42
        cells[4:6] = "uniprotkb:A(gene name)", f"x:y(gene name synonym)|uniprotkb:{b}(gene name)"
        cells[9:11] = "taxid:9606(human)", f"taxid:{taxon}(x)"
        cells[14], cells[35] = f"author score:9|intact-miscore:{score}", negative
        return "\t".join(cells) + "\n"

    text = line("B", 9606, 0.9) + line("C", 9606, 0.2) + line("D", 10090, 0.9)
    path = write("net.txt", text + line("E", 9606, 0.9, "true"))
    assert read_network(path, organism=9606, min_score=0.5).to_numpy().tolist() == [["A", "B"]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("A\tB\n", {"organism": "human"}, "names no organisms"),
        ("A\tB\n", {"organism": "humn"}, "Did you mean 'human'"),
        ("A\tB\n", {"min_score": 1}, "holds no scores"),
        ("A\tB\t1\n", {"min_score": 2}, "the highest is 1"),
        ("A\nB\n", {}, "two or more columns"),
        ("0,1,1\n1,0,0\n1,0,0\n", {}, "is not a network"),
        ("gene,s1,s2\nA,1,2\nB,3,4\n", {}, "is not a network"),
        ("A pp B\nA pp C\nB pp D\nC pp E\n", {}, "looks like a relation"),
        (",A,B,C\nA,0,1,1\nB,1,0,0\n", {}, "a row and a column for 'C'"),
        ("from,to,weight\nA,B,high\n", {}, "'high' is not a number"),
    ],
)
def test_mistakes(write, text, options, message):
    with pytest.raises(ValueError, match=message):
        read_network(write("net.txt", text), **options)


def test_files_as_the_databases_ship_them(shared):
    files = shared / "data/files"
    with (files / "biogrid.tab3.txt").open() as handle:
        rows = list(csv.reader(handle, delimiter="\t"))
    human = [row[7:9] for row in rows if row[15] == row[16] == "9606"]
    assert read_network(files / "biogrid.tab3.txt", organism="human").to_numpy().tolist() == human
    with pytest.raises(ValueError, match="mixes organisms"):
        read_network(files / "biogrid.tab3.txt")
    assert len(read_network(files / "biogrid.tab3.txt", organism="all")) == len(rows) - 1
    intact = read_network(files / "intact.mitab27.txt").to_numpy().tolist()
    assert intact == [["SEC23A", "SEC24B"], ["SEC23A", "SEC24C"]]
    sif = {frozenset(line.split()[::2]) for line in (files / "yeast.sif").read_text().splitlines()}
    found = set(map(frozenset, read_network(files / "yeast.sif").to_numpy()))
    assert found == {edge for edge in sif if len(edge) == 2}


def mitab(alternatives="-", aliases="-", taxon=7227):
    cells = ["x:1", "x:2", alternatives, "-", aliases, "uniprotkb:N(gene name)", "-", "-", "-"]
    return [*cells, f"taxid:{taxon}", "taxid:7227", "-", "-", "-", "-"]


@pytest.mark.parametrize("resaved", [False, True])
@pytest.mark.parametrize(
    "name", ["mt:CoI", "Su(H)", "14-3-3zeta", "l(2)gl", "a|b", "1110008P14Rik"]
)
def test_mitab_names_stay_whole(write, name, resaved):
    for text in {f'"{name}"', name.replace("a|b", '"a|b"')}:
        for row in (
            mitab(aliases=f"x:x(locus)|uniprotkb:{text}(gene name)|x:y(gene name synonym)"),
            mitab(f"biogrid:3|entrez gene/locuslink:7|entrez gene/locuslink:{text}|locuslink:CG1"),
        ):
            line = pd.DataFrame([row]).to_csv(sep="\t", header=False, index=False)
            network = read_network(write("n.txt", (line if resaved else "\t".join(row) + "\n") * 2))
            assert network.to_numpy().tolist() == [[name, "N"]]


def test_a_row_of_totals_is_no_organism(write):
    head = "Official Symbol A\tOfficial Symbol B\tOrganism A ID\tOrganism B ID\n"
    assert len(read_network(write("n.txt", head + "A\tB\t9606\t9606\n\t\t19212\t19212\n"))) == 1


def test_another_organism_s_partners_are_left_out(write):
    rows = [mitab(aliases="x:dl(gene name)"), mitab(aliases="x:Actb(gene name)", taxon=10090)]
    with pytest.warns(UserWarning, match="within taxon 7227, not '10090'"):
        network = read_network(write("n.txt", "\n".join(map("\t".join, rows))))
    assert network.to_numpy().tolist() == [["dl", "N"]]
