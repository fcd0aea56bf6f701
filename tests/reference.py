"""Every method written the slow, plain way: no tables, no running sums, nothing from the engine."""

from math import log, sqrt

import numpy as np
from scipy.integrate import cumulative_trapezoid, simpson
from scipy.optimize import brentq
from scipy.stats import norm

SCAN = 4001


def category_probabilities(bank, item, theta):
    """P(score | θ), as [score, ...]. θ may be complex, for differentiation."""
    theta = np.asarray(theta)
    z = [bank.D * bank.a[item] * (theta - b) for b in bank.b[item] if not np.isnan(b)]
    if bank.models[item] == "GPCM":
        weights = np.exp(np.cumsum([0 * theta, *z], axis=0))
        return weights / weights.sum(axis=0)
    if bank.models[item] == "GRM":
        at_least = [1 + 0 * theta, *(1 / (1 + np.exp(-x)) for x in z), 0 * theta]
        p = -np.diff(at_least, axis=0)
        p[0] = 1 / (1 + np.exp(z[0]))  # the same, without cancellation
        return p
    c, u = bank.c[item], bank.u[item]
    return np.array([1 - u + (u - c) / (1 + np.exp(z[0])), c + (u - c) / (1 + np.exp(-z[0]))])


def slopes(bank, item, theta):
    """P′ by the complex step, which is exact to rounding."""
    return category_probabilities(bank, item, np.asarray(theta) + 1e-30j).imag / 1e-30


def information(bank, item, theta):
    return (slopes(bank, item, theta) ** 2 / category_probabilities(bank, item, theta)).sum(axis=0)


class Examinee:
    """The scored answers so far, as (row of the bank, score), and what the design makes of them."""

    def __init__(self, design, answers=()):
        self.design, self.bank, self.answers = design, design.bank, list(answers)
        self.low, self.high = design.estimation.range
        self.grid = np.linspace(self.low, self.high, SCAN)

    def total(self, term, theta):
        return sum((term(item, score) for item, score in self.answers), 0 * np.asarray(theta))

    def log_likelihood(self, theta):
        return self.total(
            lambda i, x: np.log(category_probabilities(self.bank, i, theta)[x]), theta
        )

    def gradient(self, theta):
        def term(i, x):
            return slopes(self.bank, i, theta)[x] / category_probabilities(self.bank, i, theta)[x]

        return self.total(term, theta)

    def information(self, theta):
        return self.total(lambda i, _: information(self.bank, i, theta), theta)

    def log_posterior(self, theta):
        prior = self.design.estimation.prior
        return self.log_likelihood(theta) - (theta - prior.mean) ** 2 / (2 * prior.sd**2)

    def posterior(self):
        height = self.log_posterior(self.grid)
        density = np.exp(height - height.max())
        return density / simpson(density, x=self.grid)

    def warm_correction(self, theta):
        def j(i, _):
            bend = (slopes(self.bank, i, theta + 1e-5) - slopes(self.bank, i, theta - 1e-5)) / 2e-5
            p = category_probabilities(self.bank, i, theta)
            return (slopes(self.bank, i, theta) * bend / p).sum(axis=0)

        def k(i, _):
            p = category_probabilities(self.bank, i, theta)
            return (slopes(self.bank, i, theta) ** 3 / p**2).sum(axis=0)

        if self.design.estimation.method == "mue":
            return self.total(k, theta) / (6 * self.information(theta))
        return self.total(j, theta) / (2 * self.information(theta))

    def highest(self, height, slope, low, high):
        """The global maximum: the best of both ends and every place where the slope turns down."""
        grid = np.linspace(low, high, SCAN)
        rise = slope(grid)
        turns = np.flatnonzero((rise[:-1] > 0) & (rise[1:] <= 0))
        peaks = [brentq(slope, grid[k] - 1e-9, grid[k + 1] + 1e-9, xtol=1e-12) for k in turns]
        return max([low, high, *peaks], key=height)

    def estimate(self):
        """θ, its standard error, and whether it is at an end of the range."""
        method, prior = (
            self.design.estimation.method.removesuffix("-alt"),
            self.design.estimation.prior,
        )
        ends, precision, near = (self.low, self.high), 0, 1e-6
        if method == "eap":
            posterior = self.posterior()
            mean = simpson(self.grid * posterior, x=self.grid)
            return mean, sqrt(simpson((self.grid - mean) ** 2 * posterior, x=self.grid)), False
        if method == "ml":
            theta = self.highest(self.log_likelihood, self.gradient, *ends)
        elif method == "map":
            precision = prior.sd**-2
            theta = self.highest(
                self.log_posterior, lambda t: self.gradient(t) - (t - prior.mean) * precision, *ends
            )
        elif method in ("wle", "mue"):
            integral = cumulative_trapezoid(self.warm_correction(self.grid), self.grid, initial=0)
            theta = self.highest(
                lambda t: self.log_likelihood(t) + np.interp(t, self.grid, integral),
                lambda t: self.gradient(t) + self.warm_correction(t),
                *ends,
            )
        else:
            theta, near = self.golden_section(), 0.0005
        at_bound = min(theta - self.low, self.high - theta) < near
        return theta, 1 / sqrt(max(self.information(theta), 1e-12) + precision), at_bound

    def golden_section(self):
        low, high = self.low, self.high
        while high - low >= 0.001:
            middle = (low + high) / 2
            z = self.gradient(middle) / sqrt(self.information(middle))
            if abs(z) <= self.design.estimation.critical_z:
                break
            if z > 0:
                low = high - 0.618 * (high - low)
            else:
                high = low + 0.618 * (high - low)
        return (low + high) / 2

    def alternative(self):
        """Weissman's aim and its z, or None if his test retains the estimate."""
        n, critical = len(self.answers), self.design.estimation.critical_z
        c = np.array([self.bank.c[item] for item, _ in self.answers])
        p = c + (1 - c) / (1 + 2 / (1 + np.sqrt(1 + 8 * c)))
        sd = sqrt((p * (1 - p)).sum()) / n
        z = (np.mean([score for _, score in self.answers]) - p.mean()) / sd
        if abs(z) <= critical:
            return None
        low, high = self.low, self.high
        for _ in range(40):
            middle = (low + high) / 2
            curve = [category_probabilities(self.bank, i, middle)[1] for i, _ in self.answers]
            is_below = np.mean(curve) < p.mean() + np.sign(z) * critical * sd
            low, high = (middle, high) if is_below else (low, middle)
        return middle, z

    def statistic(self, cutscore, theta, se):
        rule = self.design.stopping
        if rule.method == "sprt":
            theta1, theta2 = cutscore - rule.delta, cutscore + rule.delta
        elif rule.method == "glr":
            curve = (self.log_likelihood, self.gradient)
            theta1 = self.highest(*curve, self.low, cutscore - rule.delta)
            theta2 = self.highest(*curve, cutscore + rule.delta, self.high)
        else:
            return (theta - cutscore) / se
        return self.log_likelihood(theta2) - self.log_likelihood(theta1)

    def bounds(self, at_bound):
        rule = self.design.stopping
        if rule.method in ("sprt", "glr"):
            lower, upper = log(rule.beta / (1 - rule.alpha)), log((1 - rule.beta) / rule.alpha)
            return lower, (lower + upper) / 2, upper
        if rule.method == "aci" and not at_bound:
            z = norm.ppf((1 + rule.confidence) / 2)
            return -z, 0, z
        return -np.inf, 0, np.inf

    def possible_categories(self, statistics, at_bound):
        lower, _, upper = self.bounds(at_bound)
        return [
            category
            for category in range(len(statistics) + 1)
            if all(s >= lower for s in statistics[:category])
            and all(s <= upper for s in statistics[category:])
        ]

    def ending(self, statistics, theta, se, at_bound, length):
        """The reason and the category, or None if the test goes on."""
        rule, possible = self.design.stopping, self.possible_categories(statistics, at_bound)
        passed = [round(s - self.bounds(at_bound)[1], 9) >= 0 for s in statistics]
        forced = [*passed, False].index(False) if statistics else None
        if length < rule.min_items:
            return None
        if statistics and len(possible) == 1:
            return "rule", possible[0]
        if rule.se and se <= rule.se:
            return "rule" if rule.method == "precision" else "precision", forced
        if length == rule.max_items:
            return "max-items", forced
        if rule.min_information and not at_bound:
            left = set(range(len(self.bank))) - {item for item, _ in self.answers}
            if all(information(self.bank, item, theta) < rule.min_information for item in left):
                return "min-information", forced
        return None

    def markup(self, chance):
        """What the price of an item with this chance of admission, in 255ths, is multiplied by."""
        rule, n = self.design.exposure.markup, len(self.answers)
        tests = [self.gradient(c) / sqrt(self.information(c) + 1) for c in self.design.cutscores]
        z, most = min(map(abs, tests), default=0), self.design.stopping.max_items
        height = rule.early * log(most / (n + 1)) + (rule.clear + rule.late * n / most) * z**2
        surcharge = np.interp(chance, [247, 255], [1 + rule.scarce, 1])
        return surcharge * np.exp(rule.step * min(height // rule.step, rule.steps))

    def worth(self, centre, items):
        """The selection criterion of each of `items`."""
        rule, bank = self.design.selection, self.bank
        if rule.method == "fisher":
            return [information(bank, i, centre) for i in items]
        if rule.method == "weighted-fisher":
            posterior = self.posterior()
            return [
                simpson(information(bank, i, self.grid) * posterior, x=self.grid) for i in items
            ]
        if rule.method == "interval-fisher":
            reach = 1.96 / sqrt(len(self.answers) + 1)
            grid = np.linspace(max(centre - reach, self.low), min(centre + reach, self.high), 401)
            return [simpson(information(bank, i, grid), x=grid) for i in items]
        if rule.method == "mutual-information":
            centres = self.design.cutscores if rule.at == "cutscore" else [centre]
            points = np.array([c + side * rule.delta for c in centres for side in (-1, 1)])
            f = np.exp(self.log_posterior(points)) if rule.weights == "posterior" else points**0
            curves = [category_probabilities(bank, i, points) for i in items]
            return [mutual_information(p, f / f.sum()) for p in curves]
        thetas = [centre - rule.delta, centre, centre + rule.delta]
        curves = [category_probabilities(bank, i, thetas).T for i in items]
        if rule.method == "kl":
            return [(p2 * np.log(p2 / p1)).sum() for p1, _, p2 in curves]
        return [p[1] * log(p2[1] / p1[1]) - p[0] * log(p2[0] / p1[0]) for p1, p, p2 in curves]


def mutual_information(p, f):
    return (f * p * np.log(p / (p @ f)[:, None])).sum()
