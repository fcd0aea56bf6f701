"""Why each item was chosen, and what its answer changed, in sentences."""

from cutscore.design.design import Design
from cutscore.session.stepping import step
from cutscore.state import State
from cutscore.wording import number, significant
from cutscore_schemas.design.blueprint import Stages
from cutscore_schemas.design.constraints import Randomesque
from cutscore_schemas.session.events import EstimateUpdated, ItemAdministered

CRITERIA = {
    "fisher": "Fisher information",
    "kl": "Kullback-Leibler information",
    "log-odds": "log odds ratio",
    "mutual-information": "mutual information",
    "weighted-fisher": "posterior-weighted information",
    "interval-fisher": "interval information",
}
GAVE_WAY = {
    "opening": "The opening item for this position could not be given.",
    "pretest": "No pretest item was left for this position.",
    "content": "The area that was due had no item left.",
    "exposure": "Exposure control had held back every item left, so it released this one.",
    "stopping": "The stopping rule was met, but the test went on until its blueprint held.",
    "withdrawal": "It had been withdrawn, but no way was found to finish the test without it.",
    "module": "Excluded or withdrawn items were left out of the module.",
}
PRICES = (
    "Scarce items are saved for close decisions, so each was weighed against a cost: the item's "
    "price, times a markup that is lowest when a test is nearly over and still in doubt. "
    "The markup rests on this session's answers and on how much the item had been used. "
    "A cost only decides which item comes next, and takes nothing off the score."
)


def choice(design: Design, issued: ItemAdministered) -> str:
    """Say why an item was chosen."""
    reasons = [GAVE_WAY[constraint] for constraint in issued.gave_way]
    if issued.set:
        reasons.insert(0, f"In the set {issued.set}.")
    if design.stages:
        reasons.append(_routing(design.stages, issued))
    elif issued.role == "opening":
        reasons.append("A fixed opening item.")
    elif issued.role == "pretest":
        reasons.append("An unscored pretest item, drawn at random.")
    elif "exposure" not in issued.gave_way:
        reasons.append(_merit(design, issued))
    if issued.alt_z is not None:
        reasons.append(f"The aim was moved off the estimate (z = {number(issued.alt_z)}).")
    return " ".join(reasons)


def cost(design: Design, state: State, issued: ItemAdministered) -> str:
    """Say what a turn cost, if prices had a part in choosing it, and what value that left."""
    if not design.prices or issued.criterion is None or "exposure" in issued.gave_way:
        return ""
    if not (markup := step(design, state).found.markup):
        return "It cost nothing, since too few sessions had been counted for prices to apply."
    items = [issued.item]
    if design.programme and issued.set:
        names = zip(design.item_ids, design.programme.set_names, strict=True)
        items = [item for item, name in names if name == issued.set]
    if not (price := sum(design.prices.get(item, 0.0) for item in items)):
        return "It cost nothing, since it is not scarce."
    paid = price * markup
    charge = f"{significant(paid)} (price {significant(price)} × markup {significant(markup)})"
    if design.programme and issued.set:
        return f"The whole set cost {charge}."
    value = issued.criterion + paid * (not design.programme)  # a blueprint records it before cost
    return f"It cost {charge}, which left {significant(value - paid)} of its {significant(value)}."


def change(before: EstimateUpdated | None, after: EstimateUpdated) -> str:
    """Say how θ and the stopping statistics moved from one estimate to the next."""
    if before is None:
        return "the first estimate"
    moves = [f"θ {_signed(after.theta - before.theta)}"]
    pairs = zip(after.statistics, before.statistics, strict=False)
    if steps := [_signed(new - old) for new, old in pairs]:
        moves.append(f"statistic {', '.join(steps)}")
    return "; ".join(moves)


def _routing(stages: Stages, issued: ItemAdministered) -> str:
    place = f"In the module {issued.module} of panel {issued.panel}"
    place = "In the fixed form" if stages.form else place
    if issued.role == "pretest":
        place = f"An unscored pretest item. {place}"
    among = " among those that the route allows" * bool(stages.forbidden)
    if issued.at is not None and issued.criterion is not None:
        at, value = number(issued.at), significant(issued.criterion)
        return f"{place}, which has the most information at θ = {at} ({value}){among}."
    if issued.at is not None:
        return f"{place}, to which θ = {number(issued.at)} leads{among}."
    if issued.criterion is not None:
        return f"{place}, to which a score of {issued.criterion:.4g} so far leads{among}."
    return f"{place}."


def _merit(design: Design, issued: ItemAdministered) -> str:
    at = design.pool.index.get(issued.item) if design.content.targets else None
    within = "" if at is None else f" in {design.pool.area_names[design.pool.areas[at]]}"
    if issued.criterion is None:
        return f"Drawn at random{within}."
    criterion = CRITERIA.get(design.selection.method, f"value of {design.selection.label}")
    criterion += " per minute" * bool(design.selection.per)
    is_priced = bool(design.prices)
    rank = f"Highest {criterion}" + " less its cost" * is_priced
    if isinstance(design.exposure, Randomesque):
        rank = f"Drawn from the {design.exposure.size} with the highest {criterion}"
    aim = "" if issued.at is None else f" at θ = {number(issued.at)}"
    if design.programme:
        value = f"mean {criterion}" if issued.set else criterion
        less = ", less its cost" * is_priced
        return f"To fit the blueprint, by its {value}{aim} ({significant(issued.criterion)}){less}."
    return f"{rank}{aim}{within} ({significant(issued.criterion)})."


def _signed(value: float) -> str:
    text = number(value)
    return text if text.startswith("−") else f"+{text}"
