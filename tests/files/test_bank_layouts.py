import numpy as np
import pytest
from numpy.testing import assert_allclose

from cutscore.files.banks.reader import load_bank, read_bank
from cutscore.irt.models import probabilities
from cutscore_schemas.design.bank_source import BankSource
from cutscore_schemas.errors import CutscoreError

THREE_PL = {"id": "M1", "a": 2, "b": -0.5, "c": 0.2}
RASCH = {"id": "M1", "b": -0.5}
GRADED = {"id": "M1", "model": "GRM", "a": 2, "b": [-0.5, 1]}
RASCH_PARTIAL = {"id": "M1", "model": "PCM", "b": [1, -0.5]}
PARTIAL = {"id": "M1", "model": "GPCM", "a": 2, "b": [1, -0.5]}

TIMSS = "Item,Slope (aj),Location (bj),Guessing (cj),Step 1 (dj1),Step 2 (dj2)"


@pytest.fixture
def read(tmp_path):
    def read(text, **keys):
        (tmp_path / "bank.txt").write_text(text.replace(" / ", "\n"))
        return read_bank(BankSource(file="bank.txt", **keys), tmp_path)

    return read


def assert_same_items(bank, other):
    assert (bank.ids, bank.models, bank.D) == (other.ids, other.models, other.D)
    for name in "abcu":
        assert_allclose(getattr(bank, name), getattr(other, name), atol=1e-7)


@pytest.mark.parametrize(
    ("layout", "text", "D", "item"),
    [
        ("catR", '"","a","b","c","d" / "M1",2,-0.5,0.2,0.9', 1, THREE_PL | {"u": 0.9}),
        ("catR", '"a" "b" "c" "d" / "M1" 2 -0.5 0.2 1', 1, THREE_PL),
        ("mirt", '"","a1","d","g","u" / "M1",2,1,0.2,1', None, THREE_PL),
        ("mirt", '"";"a";"b";"g";"u" / "M1";2;-0,5;0,2;1', None, THREE_PL),
        ("mirt", ",items.a1,items.d,items.g,items.u,means,F / M1,2,1,0.2,1,0,1", 1, THREE_PL),
        ("mirt", ",a1,a2,d,g,u / M1,2,0,1,0.2,1", None, THREE_PL),
        ("mirt", ",a1,d,g,u,d1,d2 / M1,2,NA,NA,NA,1,-2", None, GRADED),
        ("mirt", ",a1,ak0,ak1,ak2,d0,d1,d2 / M1,2,0,1,2,0,-2,-1", None, PARTIAL),
        ("TestDesign", "ID,MODEL,PAR1,PAR2,PAR3,PAR4 / M1,3PL,2,-0.5,0.2", None, THREE_PL),
        ("TestDesign", "ID,MODEL,PAR1,PAR2 / M1,1PL,-0.5,", None, RASCH),
        ("TestDesign", "ID,MODEL,PAR1,PAR2,PAR3 / M1,GR,2,-0.5,1", None, GRADED),
        ("TestDesign", "ID,MODEL,PAR1,PAR2,PAR3 / M1,GPC,2,1,-0.5", None, PARTIAL),
        ("TestDesign", "ID,MODEL,PAR1,PAR2 / M1,PC,1,-0.5", None, PARTIAL | {"a": 1}),
        ("irtQ", "id,cats,model,par.1,par.2,par.3 / M1,2,1PLM,1,-0.5,NA", 1, RASCH),
        ("irtQ", "id,cats,model,par.1,par.2,par.3 / M1,2,3PLM,2,-0.5,0.2", 1, THREE_PL),
        ("irtQ", "id,cats,model,par.1,par.2,par.3 / M1,3,GPCM,2,1,-0.5", 1, PARTIAL),
        ("flexMIRT", "1\tM1\t1\t1\t1\t2\t-1.3862944\t1.0\t2.0 / 0\tG\t1\t1\t0", None, THREE_PL),
        ("flexMIRT", "1\tM1\t1\t1\t2\t2\t0.5\t1.0", None, RASCH),
        ("catR", ",alphaj,betaj1,betaj2 / M1,2,-0.5,1", 1, GRADED),
        ("catR", ",alphaj,bj,c1,c2 / M1,2,0.25,0.75,-0.75", 1, GRADED),
        ("catR", ",alphaj,deltaj1,deltaj2 / M1,2,1,-0.5", 1, PARTIAL),
        ("catR", ",lambdaj,delta1,delta2 / M1,0.25,0.75,-0.75", 1, RASCH_PARTIAL),
        ("TAM", ",item,alpha,beta,tau.Cat1,tau.Cat2 / 1,M1,2,0.25,0.75,-0.75", None, PARTIAL),
        ("TAM", "item alpha beta tau.Cat1 tau.Cat2 / 1 M1 2 0.25 0.75 -0.75", None, PARTIAL),
        ("PROMIS", "ItemID,a,CB1,CB2,CB3,NCAT / M1,2,-0.5,1,NA,3", None, GRADED),
        ("BILOG-MG", "ITEM,SLOPE,THRESHOLD,ASYMPTOTE / M1,2,-0.5,0.2", 1, THREE_PL),
        ("flexMIRT", "1;M1;1;1;2;3;1,0;-2,0;2,0", None, GRADED),
    ],
)
def test_each_layout_maps_to_the_right_item_and_says_so(read, layout, text, D, item):
    bank, notes = read(text, D=D)
    assert_same_items(bank, load_bank(BankSource(items=[item], D=1), None))
    assert f"Read as {layout}" in " ".join(notes)
    assert not bank.attributes


def test_mirts_partial_credit_intercepts_give_its_own_probabilities(read):
    bank, _ = read("a1,ak0,ak1,ak2,ak3,d0,d1,d2,d3 / 1.3,0,1,2,3,0,0.7,-0.4,0.2")
    odds = np.exp(np.arange(4) * 1.3 * 0.6 + [0, 0.7, -0.4, 0.2])
    assert_allclose(probabilities(bank, [0.6]).ravel(), odds / odds.sum())


@pytest.mark.parametrize(
    ("text", "keys", "item"),
    [
        (",a1,d1,d2 / M1,2,-2,-1", {"model": "GPCM"}, PARTIAL),
        (",a1,ak1,ak2,d1,d2 / M1,2,1,2,-2,-1", {}, PARTIAL),
        (",a1,b1,b2,c / M1,2,1.25,-0.25,0.5", {"model": "GPCM"}, PARTIAL),
        (",a1,b1,b2,c / M1,1,-1,0.5,-0.5", {}, RASCH_PARTIAL | {"b": [-0.5, 1]}),
        ("id,trait,p1,p2,p3,p4 / M1,x,2,-0.5,1,", {"model": "GRM", "D": 1}, GRADED),
        ("id,trait,p1,p2 / M1,x,1,-0.5", {"model": "PCM", "D": 1}, RASCH_PARTIAL),
        ("id,b1,b2 / M1,1,-0.5", {"model": "pcm", "D": 1}, RASCH_PARTIAL),
        ("id,model,b,tau1,tau2 / M1,RSM,0.25,0.75,-0.75", {"steps": "add", "D": 1}, RASCH_PARTIAL),
        ("id,model,a,b,d1,d2 / M1,MGRM,2,0.25,0.75,-0.75", {"steps": "subtract", "D": 1}, GRADED),
        ("id,model,a,b,b1,b2 / M1,GRM,2,0.25,-0.5,1", {"steps": "thresholds", "D": 1}, GRADED),
        ("id,model,a,b / M1,raschbirnbaum,1,-0.5", {"D": 1}, RASCH),
    ],
)
def test_a_model_and_a_sign_settle_what_steps_mean(read, text, keys, item):
    assert_same_items(read(text, **keys).bank, load_bank(BankSource(items=[item], D=1), None))


def test_mirts_rating_scale_gives_its_own_probabilities(read):
    bank, _ = read("a1,b1,b2,b3,c / 1.3,-0.7,0.1,0.6,0.4", model="GPCM")
    odds = np.exp(np.cumsum([0, *(1.3 * (0.6 - np.array([-0.7, 0.1, 0.6])) + 0.4)]))
    assert_allclose(probabilities(bank, [0.6]).ravel(), odds / odds.sum())


def test_timss_names_its_items_and_errors_under_merged_headings(read):
    bank, _ = read(
        "Item,,,Slope (ai),,Location (bi),,Step 1 (di1),,Step 2 (di2), / "
        ",B1_01,M1,2,.1,0.25,.2,-0.75,.3,0.75,.4"
    )
    assert_same_items(bank, load_bank(BankSource(items=[PARTIAL], D=1.7), None))
    assert (bank.attributes["block"], bank.attributes["se of slope (ai)"]) == (("B1_01",), (".1",))


def test_irtpros_c_is_the_intercept(read):
    bank, _ = read(
        "Item,Label,a,s.e.,c,s.e.,b,s.e. / 1,V1,1.5,.1,.75,.1,-.5,.1 / 2,V2,.5,.1,.1,.1,-.2,.1"
    )
    assert (bank.b.ravel().tolist(), bank.c.tolist(), bank.D) == ([-0.5, -0.2], [0, 0], 1)


@pytest.mark.parametrize("name", ["D", "Scaling", "scale factor", "metric"])
def test_a_column_of_the_normal_metrics_constant_states_d(read, name):
    assert read(f"id,a,b,c,{name} / M1,1,0,0.2,1.702").bank.D == 1.702


def test_a_file_may_state_d_and_list_enemies_as_rscat_does(read):
    text = "Item ID,A-Param,B-Param,D-Constant,Precludes / M1,1,0,1.7,M2 / M2,1,1,1.7,None"
    bank, _ = read(text)
    assert (bank.D, bank.attributes["enemies"]) == (1.7, ("M2", ""))
    assert read(text, D=1.702).bank.D == 1.702
    with pytest.raises(CutscoreError, match=r"states D = 1\.7, but D is 1\. Leave D out"):
        read(text, D=1)


@pytest.mark.parametrize("keys", [{"steps": "add"}, {"model": "GRM"}, {"D": 1}, {"uscale": 2}])
def test_a_setting_that_contradicts_the_layout_is_refused(read, keys):
    with pytest.raises(CutscoreError, match=r"TIMSS's layout|for an IFILE"):
        read(f"{TIMSS} / M1,2,0.25,,0.75,-0.75", **keys)


def test_a_and_d_alone_are_ambiguous_until_the_layout_is_given(read):
    with pytest.raises(CutscoreError, match=r'ambiguous.*layout = "mirt"'):
        read("a,d / 2,1", D=1)
    assert read("a,d / 2,1", layout="mirt").bank.b[0, 0] == -0.5


def test_a_d_that_contradicts_the_format_is_refused_unless_the_layout_is_given(read):
    with pytest.raises(CutscoreError, match=r"fixes D = 1, but D is 1\.702"):
        read("a,b,g,u / 1,0,0,1", D=1.702)
    assert read("a,b,g,u / 1,0,0,1", D=1.702, layout="table").bank.D == 1.702


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c,d / 1,0,0,1", "D is required"),
        ("a1,d,means,F, / 1,0,0,1,M1", "'M1' is in a column with no name"),
        ("id,cats,model,par.1,par.2 / M1,2,2PLM,1,0", "D is required"),
        ("ID,MODEL,PAR1,PAR2 / M1,3PL,1,0", "row 2, column par3: a 3PL item needs"),
        ("ID,MODEL,PAR1,PAR2 / M1,2PL,-1,0", "row 2, column PAR1: the discrimination"),
        ("ID,MODEL,PAR1,PAR2 / M1,1PL,1,0.5", "row 2, column PAR2: a 1PL item has no lower"),
        ("a1,ak0,ak1,ak2,d0,d1,d2 / 1,0,1.4,2,0,1,1", "column ak1: a nominal item"),
        ("1\tM1\t1\t2\t2\t2\t0.5\t1.0\t0.7", "2 dimensions"),
        ("1\tM1\t1\tl\t2\t2\t0.5\t1.0 / 1\tM2\t1\t1\t2\t2\t0.5\t1.0", "row 1: not an item"),
        ("1\tM1\t1\t1\t2\t4\t0.5\t1.0", "says 4 categories"),
        ("1\tM1\t1\t1\t3\t3\t0.5\t1.0\t0.1", "model 3 is not supported"),
        (f"{TIMSS} / M1,2,0.25,0,0,0 / M2,1,0,0,.125,-.125", "step of 0, in M1, may be padding"),
        ("Item,Label,a,c1,c2 / 1,V1,1.5,0.75,-0.5", "intercepts, and no thresholds"),
        (",xsi,se.xsi / M1_Cat1,-1.5,0.1", "TAM's intercepts.*item_irt"),
        ("item,xsi.item,AXsi_.Cat1,B.Cat1.Dim1 / M1,1,1,2", "TAM's intercepts"),
        ("a,b,g,u / 1,0,0,1 / 1,1,0,1 / 1,-99,0,1", "-99 is on another scale"),
        (f"{TIMSS} / M1,2,0.25,,0.5,", "a step is missing"),
        (f"{TIMSS} / M1,2,,,0.5,-0.5", "needs a location"),
        (",a1,b1,b2,c / M1,1,0.5,-0.5,0.3", "grsm cannot be read"),
        (",a1,d1,d2 / M1,2,-2,-1", 'intercepts must fall; .* model = "GPCM"'),
        ("id,a,cb1,cb2,NCAT / M1,2,-1,1,4", "says 4 categories"),
        ("id,a,b,D-Constant / M1,1,0,1 / M2,1,0,1.7", "a bank has one D"),
        ("ID,MODEL,PAR1,PAR2,PAR3 / M1,MGRM,1,0,1", "name the columns a, b, tau1"),
    ],
)
def test_what_a_layout_cannot_hold_is_refused(read, text, message):
    with pytest.raises(CutscoreError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("name", "D", "size"),
    [
        ("catR/tcals.txt", 1, 85),
        ("catR/tcals_write_csv.csv", 1, 85),
        ("flexmirt/2PLM_example-prm.txt", None, 12),
        ("flexmirt/flexmirt_sample-prm.txt", None, 55),
        ("irtQ/simCAT_MX_item_pool.csv", 1.702, 230),
        ("posthoc/medical_2pl_irtpars.csv", None, 100),
        ("posthoc/medical_2pl_slope_intercept.csv", None, 100),
    ],
)
def test_real_banks_load(external_data, name, D, size):
    assert len(load_bank(BankSource(file=name, D=D), external_data)) == size


def test_a_real_ifile_loads(external_data):
    source = BankSource(file="winsteps/lsat_ifile.txt", uscale=1, umean=0)
    assert load_bank(source, external_data).b[:3, 0].tolist() == [-1.55, 0.56, 1.63]


def test_tams_right_wrong_items_load_by_the_advice(read):
    with pytest.raises(CutscoreError, match='layout = "tam"'):
        read(text := ",item,alpha,beta / 1,M1,2,-0.5")
    bank, _ = read(text, layout="tam")
    assert (bank.ids, bank.a[0], bank.b[0, 0], bank.D) == (("M1",), 2, -0.5, 1)


@pytest.mark.parametrize("name", ["bayes_320", "fatigue_95", "science_1000"])
def test_real_testdesign_pools_load_with_their_attributes(external_data, name):
    source = BankSource(file=f"itempool_{name}.csv", attributes=f"itemattrib_{name}.csv")
    bank = load_bank(source, external_data / "testdesign")
    assert name.endswith(f"_{len(bank)}")
    assert len(bank.attributes) >= 5


@pytest.mark.parametrize("name", ["irtpars_csv2", "slope_intercept", "whole_list"])
def test_mirts_four_layouts_give_the_same_bank(external_data, name):
    bank, other = (
        load_bank(BankSource(file=f"mirt/3pl_{layout}.csv"), external_data)
        for layout in (name, "irtpars")
    )
    assert_same_items(bank, other)
    assert bank.attributes == other.attributes


def test_flexmirts_parameters_are_those_that_it_prints(external_data):
    bank = load_bank(BankSource(file="flexmirt/3PLM_example-prm.txt"), external_data)
    lines = (external_data / "flexmirt/3PLM_example-irt.txt").read_text("latin-1").splitlines()
    printed = [row for row in map(str.split, lines) if len(row) == 15 and row[1] in bank.index]
    expected = np.array(printed)[:, [3, 8, 13]].astype(float)
    assert_allclose(np.column_stack([bank.a, bank.b, bank.c]), expected, atol=0.005)
