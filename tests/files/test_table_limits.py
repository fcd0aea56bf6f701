"""A small file cannot cost gigabytes, and a damaged one is read or refused."""

import random
import zipfile

import pyarrow as arrow
import pytest
from pyarrow import parquet

import cutscore
from cutscore.files.blocks import parquet_blocks
from tests.bank_layouts import bilog, parscale
from tests.tables import rows_of, save_workbook

ITEMS = [("M1", 1.25, -0.5, 0.2), ("M2", 0.75, 1, 0)]
FORMS = {
    "table": "id,model,a,b,c,tau1,tau2\nM1,3PL,1.2,0.5,0.2,,\nM2,GPCM,1,0,,0.5,-0.5\nMean,,1.1\n",
    "mirt": '"";"a1";"d1";"d2"\n"M1";1,5;0,5;-1\n"M2";1;1;0\n',
    "testdesign": "ID,MODEL,PAR1,PAR2,PAR3\nM1,3PL,1,0,0.2\nM2,GR,1,-1,1\n",
    "flexmirt": "1\tM1\t1\t1\t1\t2\t-1.3\t1.0\t2.0\n1\tM2\t1\t1\t2\t3\t1.0\t-1.0\t1.5\n",
    "winsteps": ";ENTRY MEASURE ST COUNT SCORE MODLSE NAME\n1 -.5 1 99 60 .2 A\n2 1 1 99 9 .4 B\n",
    "bilog": bilog(ITEMS),
    "parscale": parscale([(ITEMS, [0.5, -0.5, 0])], 3),
}
PIECES = [*'\n\t ,;"-.09', "1e308", "NA", "b999", "tau1", "a", "id", "#REF!", "Sum", "9" * 30]


def damaged(text, rng):
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(text))
        piece = rng.choice([*PIECES, text[at : at + 40]])
        text = text[:at] + piece + text[at + rng.choice([0, 1, 1, 6]) :]
    return text


def read_or_refuse(folder, form, seed):
    (path := folder / "bank.txt").write_text(damaged(FORMS[form], random.Random(seed)))
    keys = {"winsteps": {"uscale": 1, "umean": 0}, "table": {"steps": "add"}}.get(form, {})
    try:
        assert len(cutscore.load_bank(path, D=1, **keys))
    except cutscore.CutscoreError as error:
        assert "bank.txt" in str(error) and str(error).count("\n") <= 20


@pytest.mark.parametrize("form", FORMS)
def test_a_damaged_file_is_a_bank_or_a_short_refusal(tmp_path, form):
    for seed in (*range(40), 206):
        read_or_refuse(tmp_path, form, seed)


def test_a_cell_in_a_sheets_far_corner_is_refused(tmp_path):
    far = b'<row r="900000"><c r="XFD900000"><v>1</v></c></row></sheetData>'
    with (
        zipfile.ZipFile(save_workbook(tmp_path, Items=rows_of("id,b M1,0"))) as plain,
        zipfile.ZipFile(tmp_path / "far.xlsx", "w") as sparse,
    ):
        for name in plain.namelist():
            sparse.writestr(name, plain.read(name).replace(b"</sheetData>", far))
    with pytest.raises(cutscore.CutscoreError, match="far more than its size"):
        cutscore.load_bank(tmp_path / "far.xlsx", D=1)


def test_short_rows_under_a_long_header_are_refused(tmp_path):
    header = ",".join(["b", *(f"note{n}" for n in range(299))])
    (tmp_path / "bank.csv").write_text(header + "\n1" * 4000)
    with pytest.raises(cutscore.CutscoreError, match="rows lack columns"):
        cutscore.load_bank(tmp_path / "bank.csv", D=1)


def test_a_gap_in_the_thresholds_is_one_fault_however_wide():
    with pytest.raises(cutscore.CutscoreError, match="column b998: the difficulty is blank") as gap:
        cutscore.load_bank([{"model": "PCM", "b1": 0, "b999": 1}], D=1)
    assert len(gap.value.faults) == 1


def test_a_parquet_file_that_unpacks_to_far_more_is_refused(tmp_path):
    parquet.write_table(arrow.table({"score": arrow.nulls(11 * 10**6)}), tmp_path / "a.parquet")
    with pytest.raises(cutscore.CutscoreError, match="far more than its size"):
        next(parquet_blocks(tmp_path / "a.parquet"))
