"""`subgraph-ext score`."""

import csv
import shutil
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, python

from subgraph_ext import Predictor
from subgraph_ext.deploy.csv_reader import CsvReader
from subgraph_ext.deploy.models import Model
from subgraph_ext.deploy.photographs import names_in
from subgraph_ext.deploy.scoring.chunks import Scorer
from subgraph_ext.signature import Input
from subgraph_ext.testing.builder import Builder
from subgraph_ext.tools.cli import main

pytestmark = pytest.mark.one_host
ROWS = np.array([[1.5, -2, 0.25], [0, 1.125, 3], [-1, 0.5, 2]])


@pytest.fixture
def score(models, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(model, *words, status=0):
        found = main(["score", str(models / model), *map(str, words)])
        said = capsys.readouterr().err
        assert found == status, said
        return said

    return run


@pytest.fixture
def expected(models):
    return Predictor(models / "table")


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("1.5,-2,.25\n0,1.125,3\n-1,0.5,2e0", ""),
        ('\ufeffa,"b, c",d\r\n\r\n1.5, -2,"0.25"\r\n,,\r\n0,1.125,3\r\n-1,0.5,2\r\n\r\n', ""),
        ("a;b;c;\n1,5;-2;0,25;\n0;1,125;3;\n-1;0,5;2;\n", ""),
        ('sep=,\n"1,5",-2,"0,25"\n0,"1,125",3\n-1,"0,5",2\n', ""),
        ("1,5\t-2\t0,25\n0\t1,125\t3\n-1\t0,5\t2\n", ""),
        (" 1.5  -2 0.25\n0 1.125 3\n-1 0.5 2 \n", ""),
        ("0,1,2\n1.5,-2,0.25\n0,1.125,3\n-1,0.5,2", "--header"),
        (",a,b,c\n0,1.5,-2,.25\n1,0,1.125,3\n2,-1,.5,2", ""),
        ("x|1.5|-2|0.25\ny|0|1.125|3\nz|-1|0.5|2", "--id 1"),
        ("Samples, of May\n\na,b,c\n1.5,-2,.25\n0,1.125,3\n-1,.5,2", ""),
        ("Report;;\nMade;2024;\n;;\na;b;c\n1,5;-2;0,25\n0;1,125;3\n-1;0,5;2", "--columns a,b,c"),
        ("# one, two, three\n# more\na,b,c\n1.5,-2,.25\n0,1.125,3\n-1,.5,2", ""),
        ("Samples\n# a comment\n1.5,-2,.25\n0,1.125,3\n-1,.5,2", ""),
        ("1.5,\u22122,.25\n0,1.125,3\n\u22121,.5,2", ""),
        (",a,,b,c\n,1.5,,-2,.25\n,0,,1.125,3\n,-1,,.5,2", ""),
        ("1.5,,-2,.25\n0,,1.125,3\n-1,,.5,2", ""),
        ("c,note,B,a\n.25,x,-2,1.5\n3,y,1.125,0\n2,z,.5,-1", "--columns a,b,c"),
    ],
)
def test_a_table_as_people_save_it(score, expected, text, flags):
    Path("in.CSV").write_bytes(text.encode())
    score("table", "in.CSV", "out.npy", *flags.split())
    assert_close(np.load("out.npy"), expected(ROWS))


@pytest.mark.parametrize(
    ("text", "status", "cause"),
    [
        ("1;2;3\n4;1,234;6", 1, "line 2, column 2: '1,234' may be thousands"),
        ("1,5;2,5;0.5\n\n4;5;1.234", 1, "line 3, column 3: '1.234' may be thousands"),
        ("1,x,3\n4,5,6", 2, "line 1, column 2: 'x' leaves it open"),
        ("0,1,2\n4,5,6", 2, "line 1, column 1"),
        ('1,2,3\n4,"5,6\n7,8,9', 2, "line 2 has a stray quote"),
        ("2019,2020,2021\n.5,.25,1.5", 2, "line 1, column 1"),
        ("NA,NA,NA\n1,2,3", 1, "line 1, column 1: 'NA' is not a number"),
        ("a;b;c\n1;2;3\n1.234;12;2.500", 1, "line 3, column 1: '1.234' may be thousands"),
        ('a,b,c\n1,2,3\n""\n4,5,6', 1, "line 3"),
        ("1,2,\n4,5,6\n7,8,9", 1, "line 1, column 3: it is empty"),
        ("1,,3\n4,,6", 2, "line 1, column 2: it is empty"),
        ("1\t12\t3\n4\t1.234\t6", 1, "line 2, column 2: '1.234' may be thousands"),
        ("#DIV/0!,#REF!,#NAME?\n1,2,3", 1, "line 1, column 1: '#DIV/0!' is not a number"),
        ("?,?,?\n1,2,3", 1, "line 1, column 1: '?' is not a number"),
        ("-,,\n1,2,3\n4,5,6", 1, "line 1, column 1: '-' is not a number"),
        ("1,2\n4,5,6\n7,8,9", 1, "line 1, it has 2 columns, not 3"),
        (",a,b,c\nx,1,2,3\ny,4,5,6\nTotal,5,7,9", 0, "line 4, column 1: 'Total' may be a sum"),
        ("1,2\n3,4", 2, "a row has 2 numbers"),
        ("a,b,c\n", 2, "no record"),
    ],
)
def test_what_is_ambiguous_is_named(score, text, status, cause):
    Path("in.csv").write_text(text)
    assert cause in score("table", "in.csv", "out.npy", status=status)


@pytest.mark.parametrize(
    ("text", "decimal"),
    [
        ('"1,234.5","-1,234,567","2,000"', None),
        ("1.234,5;-1.234.567;2.000", None),
        ("1 234,5;\u22121\xa0234\xa0567;2\u202f000", None),
        ("1'234.5\t-12,34,567\t2\u2019000", None),
        ("1234.5;-1234567;2,000", "."),
    ],
)
def test_thousands_separators(text, decimal):
    (row,) = CsvReader([text], [Input("x")], decimal=decimal)
    assert row.items["x"].tolist() == [1234.5, -1234567, 2000]


@pytest.mark.parametrize("text", ["1.234", "1.234\t7"])
def test_three_fixed_decimals_are_no_thousands(text):
    (row,) = CsvReader([text], [Input("x")])
    assert row.items["x"][0] == 1.234


def test_nested_lists_in_parquet_keep_their_shape(score):
    parquet = pytest.importorskip("pyarrow.parquet", reason="needs the 'score' extra")
    import pyarrow

    b = Builder()
    model = b.model(b.dense(b.input((2, 2, 3)), 2, flatten=False))
    model.optimized("onednn_ext", {"select": "all"})[0].save(prefix := Path("m").resolve())
    cells = [ROWS[:2].tolist(), ROWS[:2].T.tolist(), [[1, 2, 3, 4], [5, 6]], [[1, 2, 3], None]]
    parquet.write_table(pyarrow.table({"x": cells}), "in.parquet")
    assert score(prefix, "in.parquet", "out.npy", status=1).count("bad record") == 3
    assert_close(np.load("out.npy")[:1], Predictor(prefix)(ROWS[None, :2]))


def test_a_bad_row_keeps_its_place_in_every_format(score, expected):
    parquet = pytest.importorskip("pyarrow.parquet", reason="needs the 'score' extra")
    Path("in.csv").write_text(
        "id,a,b,c\n=1+1,1.5,-2,.25\nb,1,,3\nc,1_0,2,3\nd,1\né,-1,.5,2\n", "utf-8"
    )
    good, ok = expected(ROWS[[0, 2]]), [True, False, False, False, True]
    for suffix in ("npy", "npz", "csv", "parquet"):
        said = score("table", "in.csv", f"out.{suffix}", "--id", "id", status=1)
        assert "line 3, column 3: it is empty" in said and said.count("bad record") == 3
    with np.load("out.npz") as archive:
        assert archive["ok"].tolist() == ok and archive["id"].tolist() == ["=1+1", *"bcdé"]
        np.testing.assert_array_equal(archive["y_output"], values := np.load("out.npy"))
    assert_close(values[ok], good)
    assert np.isnan(values[1:4]).all()
    header, *rows = csv.reader(Path("out.csv").read_text("utf-8").splitlines())
    assert header == ["id", "y_output_0", "y_output_1"] and rows[1] == ["b", "", ""]
    assert rows[0][0] == "'=1+1" and np.array_equal(np.float32(rows[4][1:]), values[4])
    column = parquet.read_table("out.parquet")["y_output"].to_pylist()
    assert column == [row.tolist() if is_ok else None for row, is_ok in zip(values, ok)]
    assert "exists" in score("table", "in.csv", "out.csv", "--id", "id", status=2)
    assert "is the input" in score("table", "in.csv", "in.csv", "--force", status=2)


def test_arrays_and_parquet(score, expected):
    parquet = pytest.importorskip("pyarrow.parquet", reason="needs the 'score' extra")
    import pyarrow

    np.save("plain.npy", ROWS)
    np.save("fortran.npy", np.asfortranarray(ROWS.astype(">f4")))
    np.savez_compressed("some.npz", np.asfortranarray(ROWS))
    parquet.write_table(pyarrow.table(dict(zip("abc", ROWS.T))), "wide.parquet")
    parquet.write_table(pyarrow.table({"features": ROWS.tolist()}), "lists.parquet")
    for name in ("plain.npy", "fortran.npy", "some.npz", "wide.parquet", "lists.parquet"):
        score("table", name, "out.npy", "--force")
        assert_close(np.load("out.npy"), expected(ROWS))
    Path("short.npy").write_bytes(Path("plain.npy").read_bytes()[:-1])
    assert "short.npy: it is truncated" in score("table", "short.npy", "new.npy", status=2)


def test_several_inputs_go_by_name_and_rows_that_interact_go_alone(score):
    Path("in.csv").write_text("x1,x0_2,x0_0,x0_1,other\n1,2,3,4,a\n5,6,7,9,b\n")
    np.savez("in.npz", x0=ROWS[:2], x1=[1, 5], key=[7, 8])
    for words in (["in.csv"], ["in.npz", "--id", "key"]):
        assert "one record at a time" in score("pair", *words, "out.npz", "--force")
        with np.load("out.npz") as archive:
            assert (archive["share_output"] == 1).all() and archive["twice_output"].tolist() == [
                2,
                10,
            ]
    assert "write .npz" in score("pair", "in.csv", "out.npy", status=2)


def test_photographs_in_a_folder_and_in_a_record_file(score, models, photos):
    shutil.copytree(photos, "photos")
    Path("photos/broken.jpg").write_bytes(b"\xff\xd8\xff")
    names, model = names_in(Path("photos")), Model(Predictor(models / "photo"), {})
    assert "bad record: broken.jpg" in score("photo", "photos", "out.npz", status=1)
    writer = mx.recordio.MXIndexedRecordIO("in.idx", "in.rec", "w")
    for number, name in enumerate(names):
        # A label with the format's magic number cuts the record in two.
        header = mx.recordio.IRHeader(0, np.array([0xCED7230A], np.uint32).view("f"), number, 0)
        writer.write_idx(number, mx.recordio.pack(header, Path("photos", name).read_bytes()))
    writer.close()
    assert "record 2 (id 1)" in score("photo", "in.rec", "rec.npz", status=1)
    items = [model.preparation((photos / name).read_bytes()) for name in names_in(photos)]
    for output, ids in (("out.npz", names), ("rec.npz", list(range(7)))):
        with np.load(output) as archive:
            assert archive["id"].tolist() == ids
            assert_close(
                archive[model.outputs[0].name][archive["ok"]], model.predictor(np.stack(items))
            )
    whole, (first, end) = Path("in.rec").read_bytes(), np.loadtxt("in.idx", int)[[2, 5], 1]
    Path("in.rec").write_bytes(whole[:first] + bytes(int(end - first)) + whole[end:])
    score("photo", "in.rec", "holed.npz", status=1)
    assert np.load("holed.npz")["id"].tolist() == [0, 1, -1, -1, -1, 5, 6]
    Path("in.rec").write_bytes(whole[:-9])
    assert "record 7: it is truncated" in score("photo", "in.rec", "cut.npy", status=1)


def test_an_interrupted_run_goes_on_unless_the_input_changed(score, expected, monkeypatch):
    rows, scored, original = np.random.default_rng(0).random((200, 3)), [], Scorer.__call__

    def interrupted(scorer, records):
        if records[0].place == "row 80" and "stopped" not in scored:
            scored.append("stopped")
            raise KeyboardInterrupt
        scored.append(records[0].place)
        return original(scorer, records)

    monkeypatch.setattr(Scorer, "__call__", interrupted)
    for changes in (False, True):
        scored.clear()
        np.save("in.npy", rows)
        words = ["in.npy", "out.npy", "--batch", "10", "--force"]
        score("table", *words, status=130)
        assert sorted(each.name for each in Path().glob("out*")) == ["out.npy.partial"]
        scored[:] = ["stopped"]
        if changes:
            np.save("in.npy", rows := rows[::-1][:150])
        score("table", *words)
        assert ("row 70" in scored) == changes and not Path("out.npy.partial").exists()
        assert_close(np.load("out.npy"), expected(rows))


@pytest.mark.slow
def test_a_cluster_gives_the_same_output_though_a_worker_is_killed(score, models):
    pytest.importorskip("distributed", reason="needs the 'dask' extra")
    np.save("in.npy", np.random.default_rng(0).random((3000, 3)))
    score("table", "in.npy", "here.npy", "--batch", "20")
    python(
        f"""
        import os, signal, distributed
        from subgraph_ext.deploy.scoring.journal import Journal
        from subgraph_ext.tools.cli import main
        with distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1",
                                      dashboard_address=None) as cluster:
            victims, add = [cluster.workers[0].pid], Journal.add
            def killing(journal, scored):
                if journal.records > 500 and victims:
                    os.kill(victims.pop(), signal.SIGKILL)
                add(journal, scored)
            Journal.add = killing
            assert main(["score", {str(models / "table")!r}, "in.npy", "there.npy", "--batch", "20",
                         "--scheduler", cluster.scheduler_address]) == 0 and not victims
        """,
        cwd=Path.cwd(),
        timeout=300,
    )
    assert Path("there.npy").read_bytes() == Path("here.npy").read_bytes()
