"""Label tables as they are published, whose columns are found by what they hold."""

import json

import pytest
from data_helpers import PETS, held, load, named_labels, put, tree

from dctoolkit import DataError
from dctoolkit.data.trees import Tree

WANTED = {f"p{i}.png": PETS[i % 2] for i in range(12)}


def table(root, header, row, name="labels.csv", images=".", rows=range(12)):
    """`row` is formatted with the image's number `i`, its class `pet` and that one's number `n`."""
    for i in rows:
        put(root / images / f"p{i}.png")
    line = row if callable(row) else lambda i, **more: row.format(i=i, **more)
    lines = [line(i, pet=PETS[i % 2], n=i % 2, m=1 - i % 2, third=i % 3) for i in rows]
    return put(root / name, "\n".join([header] * bool(header) + lines))


def labels_of(split):
    return {key.rpartition("/")[2]: label for key, label in named_labels(split).items()}


@pytest.mark.parametrize("whole_folder", [False, True])
@pytest.mark.parametrize(
    ("header", "row", "more"),
    [
        ("id,breed", "p{i},{pet}", {"images": "train"}),
        ("id_code,diagnosis", "p{i},{pet}", {"images": "train_images"}),
        ("breed,photo", "{pet},P{i}.PNG", {"images": "data/jpg"}),
        ("Filename;Width;ClassId", "p{i}.png;3{third};{pet}", {}),
        ("file;width;sign;score", "p{i}.png;3{third};{pet};0,{third}", {}),
        (",name,kind,kind_number,owner", "{i},p{i}.png,{pet},{n},me", {}),
        ("filename, cat, dog", "p{i}.png, {m}, {n}", {"name": "_classes.csv"}),
        ("image,cat,dog,bird", "p{i},{m}.0,{n}.0,0.0", {}),
        ("file,cat,dog\n-,(0/1),(0/1)", "p{i}.png,{m}E+00,{n}E+00", {}),
        ("0,1", "p{i}.png,{pet}", {}),
        ("", "p{i}.png {pet}", {"name": "list.txt"}),
        ("", "p{i}\t{pet}", {"name": "list.tsv"}),
        ("path,label", "C:\\Users\\me\\photos\\p{i}.png,{pet}", {"images": "photos"}),
        ("path,labels", "p{i}.png,['{pet}']", {}),
        ("", '{{"file_name": "p{i}.png", "label": "{pet}"}}', {"name": "metadata.jsonl"}),
    ],
)
def test_a_published_table_is_read(tmp_path, header, row, more, whole_folder):
    path = table(tmp_path, header, row, **more)
    put(tmp_path / "README.txt", "Photographs of pets.\nEnjoy them.")
    assert labels_of(load(tmp_path if whole_folder else path).split) == WANTED


def test_a_json_mapping_is_read(tmp_path):
    table(tmp_path, "", "")
    assert labels_of(load(put(tmp_path / "labels.json", json.dumps(WANTED))).split) == WANTED


def test_numbers_are_ids_even_without_their_zeros_and_row_numbers_are_not(tmp_path):
    for i in range(6):
        put(tmp_path / f"images/{i:03}.png")
    rows = [f"{row},{5 - row},{row // 3}" for row in range(6)]
    data = load(put(tmp_path / "labels.csv", "\n".join([",key,kind", *rows])))
    assert labels_of(data.split) == {f"{i:03}.png": str(1 - i // 3) for i in range(6)}


@pytest.mark.parametrize(
    ("title", "train", "test"),
    [
        ("subset", "train", "test"),
        ("Usage", "Training", "PublicTest"),
        ("phase", "TRAIN", "val"),
        ("data set", "train_set", "holdout"),
        ("is_valid", "False", "True"),
        ("is_training_image", "1", "0"),
    ],
)
def test_a_split_column_is_found_by_its_values(tmp_path, title, train, test):
    def row(i, pet, **_):
        return f"p{i}.png,{test if i > 11 else train},{pet}"

    path = table(tmp_path, f"photo,{title},breed", row, rows=range(16))
    data = load(path)
    assert labels_of(data.split) == WANTED
    assert sorted(held(data).keys) == [f"p{i}.png" for i in range(12, 16)]
    assert len(load(path, split_column="none", label_column="breed").real) == 16


def test_a_stray_value_does_not_hide_a_split_column(tmp_path):
    path = table(
        tmp_path, "file,label,is_valid", lambda i, pet, **_: f"p{i}.png,{pet},{i > 8 if i else '?'}"
    )
    with pytest.raises(DataError, match="line 2: 'is_valid' must be"):
        load(path)


def test_the_result_of_a_test_is_no_split(tmp_path):
    data = load(table(tmp_path, "file,test_result", "p{i}.png,{n}"))
    assert (data.real.counts, data.source.test) == ((6, 6), None)


def test_listed_paths_can_tell_the_split(tmp_path):
    tree(tmp_path, "train", "test")
    rows = [f"{split}/{i}.png,{PETS[i]}" for split in ("train", "test") for i in range(2)]
    data = load(put(tmp_path / "all.csv", "\n".join(rows)))
    assert (data.split.keys, len(held(data).keys)) == (["train/0.png", "train/1.png"], 2)


@pytest.mark.parametrize("inside", [False, True])
def test_a_folder_may_have_a_table_for_each_split(tmp_path, inside):
    for split, rows in (("train", range(12)), ("valid", range(4))):
        if inside:
            table(tmp_path / split, "id,breed", "p{i},{pet}", rows=rows)
        else:
            table(tmp_path, "id,breed", "p{i},{pet}", f"{split}.csv", f"{split}_images", rows)
    table(tmp_path, "id", "p{i}", "test.csv", "test_images", range(20, 22))
    table(tmp_path, "id,breed", "p{i},cat", "sample_submission.csv", "test_images", range(20, 22))
    data = load(tmp_path)
    assert labels_of(data.split) == WANTED
    assert [key[:5] for key in [*data.split.keys, *held(data).keys]] == ["train"] * 12 + [
        "valid"
    ] * 4


def test_images_in_numbered_parts_are_labelled_by_the_table(tmp_path):
    for i in range(12):
        put(tmp_path / f"skin_images_part_{i // 6}/p{i}.png")
    put(tmp_path / "meta.csv", "\n".join(f"{name[:-4]},{pet}" for name, pet in WANTED.items()))
    assert labels_of(load(tmp_path).split) == WANTED


def test_other_folders_of_pictures_do_not_hide_a_table(tmp_path):
    table(tree(tmp_path, "plots", "docs"), "id,breed", "p{i},{pet}", images="images")
    assert labels_of(load(tmp_path).split) == WANTED


def test_class_folders_win_over_a_table_of_other_facts(tmp_path):
    rows = [f"{pet}/{i}.png,{('ann', 'bob')[i]}" for pet in PETS for i in range(2)]
    put(tree(tmp_path, *PETS) / "credits.csv", "\n".join(["file,author", *rows]))
    assert load(tmp_path).classes == PETS
    assert load(tmp_path, label_column="author").classes == ("ann", "bob")


@pytest.mark.parametrize("form", ["column", "lists", "flags"])
def test_a_table_beside_class_folders_can_hold_images_out(tmp_path, form):
    tree(tmp_path / "images", *PETS, count=3)
    paths = {
        split: [f"images/{pet}/{i}.png" for pet in PETS for i in own]
        for split, own in (("tr", (0, 1)), ("te", (2,)))
    }
    if form == "lists":
        put(tmp_path / "meta/train.txt", "\n".join(path[7:-4] for path in paths["tr"]))
        put(tmp_path / "meta/test.txt", "\n".join(path[7:-4] for path in paths["te"]))
    else:
        marks = {"tr": "tr", "te": "te"} if form == "column" else {"tr": "1,0", "te": "0,1"}
        rows = [f"{path},{path[7:10]},{marks[s]}" for s, own in paths.items() for path in own]
        header = "path,label," + ("set" if form == "column" else "is_train,is_test")
        put(tmp_path / "all.csv", "\n".join([header, *rows]))
    data = load(tmp_path)
    assert (data.classes, data.split.keys, held(data).keys) == (PETS, paths["tr"], paths["te"])


def test_two_candidates_are_listed_and_either_can_be_named(tmp_path):
    path = table(tmp_path, "image_id,dx,site", "p{i}.png,{pet},s{third}")
    with pytest.raises(DataError, match=r"'image_id', 'dx', 'site', of which .*--label-column"):
        load(path)
    assert load(path, label_column="DX").classes == PETS
    assert load(path, label_column="site").classes == ("s0", "s1", "s2")
    with pytest.raises(DataError, match="no column 'kind'; it has 'dx', 'site'"):
        load(path, label_column="kind")


def test_the_images_and_their_folder_can_be_named(tmp_path):
    path = table(tmp_path, "left,right,kind", "p{n},p{i},{pet}", images="small")
    table(tmp_path, "left,right,kind", "p{n},p{i},{pet}", images="large")
    with pytest.raises(DataError, match=r"'large/p0.png', 'small/p0.png'.*--image-folder"):
        load(path, image_column="right", label_column="kind")
    data = load(path, image_column="right", label_column="kind", image_folder="large")
    assert labels_of(data.split) == WANTED


@pytest.mark.parametrize("respelt", ["{n}.0", " {n} ", '"{n},0"', "{n}.000000e+00"])
def test_a_number_is_one_class_however_it_is_written(tmp_path, respelt):
    path = table(
        tmp_path,
        "path,label",
        lambda i, n, **_: f"p{i}.png," + (respelt if i > 5 else "{n}").format(n=n),
    )
    data = load(path)
    assert (data.classes, data.real.counts) == (("0", "1"), (6, 6))


@pytest.mark.parametrize(
    ("usual", "odd", "cause"),
    [
        ("{pet}", "Cat", "'Cat' and 'cat'"),
        ("{pet}", "NaN", "line 9 has no label"),
        ("{pet}", "#N/A", "line 9 has no label"),
        ("{pet}", "-1", "line 9 has no label"),
        ("{n}", "-1", "line 9 has no label"),
        ("{n}", "None", "line 9 has no label"),
        ("{pet}", "cat dog", "line 9 .* must have one label"),
        ("{pet}", "dog|bird", "line 9 .* must have one label"),
        ("{pet}", "\"['cat', 'dog']\"", "line 9 .* must have one label"),
        ("{n}", "0 1", "line 9 .* must have one label"),
    ],
)
def test_a_label_that_is_no_class_is_refused_by_its_row(tmp_path, usual, odd, cause):
    def row(i, **more):
        return f"p{i}.png,{odd if i == 7 else usual.format(**more)}"

    with pytest.raises(DataError, match=cause):
        load(table(tmp_path, "path,label", row))


@pytest.mark.parametrize("names", [("-1", "1"), ("hot dog", "dog"), ("none", "rock"), ("A", "A-")])
def test_labels_that_only_look_odd(tmp_path, names):
    path = table(tmp_path, "path,label", lambda i, n, **_: f"p{i}.png,{names[n]}")
    assert load(path).classes == tuple(sorted(names))


def test_a_row_with_two_ones_has_several_labels(tmp_path):
    path = table(tmp_path, "file,cat,dog", lambda i, n, m, **_: f"p{i}.png,{m},{n or int(i == 4)}")
    with pytest.raises(DataError, match=r"line 6 .* must have one label"):
        load(path)


def test_a_list_of_class_numbers_is_not_taken_for_a_one_hot_row(tmp_path):
    def row(i, n, **_):
        return json.dumps({"file": f"p{i}.png", "labels": [0, 1] if i == 4 else [n]})

    with pytest.raises(DataError, match=r"record 5 .* must have one label"):
        load(table(tmp_path, "", row, "metadata.jsonl"))


def test_a_table_of_plain_paths_does_not_search_its_folder(tmp_path, monkeypatch):
    monkeypatch.delattr(Tree, "_walk")
    assert labels_of(load(table(tmp_path, "path,label", "p{i}.png,{pet}")).split) == WANTED


def test_a_missing_first_file_is_not_taken_for_a_header(tmp_path):
    path = table(tmp_path, "", "p{i},{pet}")
    (tmp_path / "p0.png").unlink()
    with pytest.raises(DataError, match="p0: No such file"):
        load(path)
