from skde.data.genes import match_names


def test_the_exact_spelling_wins_and_case_and_spaces_are_forgiven():
    names = ["dl", "Dl", " ACTB", 7157]
    assert match_names(["Dl", "dl", "actb ", "7157", "x"], names).tolist() == [1, 0, 2, 3, -1]
