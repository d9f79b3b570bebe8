"""Values worth trying: a family for the bulk of a tensor, with special values sprinkled in."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opsieve.case import Recipe
from opsieve.case.dtypes import BOOL, FLOAT8S, DType, Scalar, cast, finfo, is_float, is_narrow, limits
from opsieve.case.storage import PERIOD
from opsieve.fuzz.generate.draws import Draws, WeightedChoice
from opsieve.reference.sampler import Domain

Echo = Callable[[], Scalar | None]  # gives a value from elsewhere in the call, to be hit exactly

FAMILIES = WeightedChoice(
    ("ramp", 8),  # all different, so that a misplaced element shows
    ("counts", 14),  # small and non-zero: sums are exact, and a dropped element shows
    ("small", 14),
    ("ordinary", 22),
    ("ties", 8),
    ("fractions", 8),  # halves and quarters
    ("negative", 6),
    ("offset", 5),  # a large mean with a small spread
    ("scaled", 6),  # any magnitude, from subnormal to overflowing
    ("near", 5),  # close around a point where formulas cancel or change, or where integers wrap
    ("multiples", 3),
    ("constant", 3),
    ("bits", 3),
)
MOSTLY_EXACT = WeightedChoice(
    ("ramp", 10), ("counts", 20), ("small", 25), ("ties", 10), ("fractions", 15), ("ordinary", 14), ("scaled", 6)
)
ONE_SIGNED = WeightedChoice(("constant", 3), ("counts", 1))  # equal values round alike, so their errors add up
# By the level of an aim: the one element that stands out, or else what may be sprinkled.
TELLING = ("greatest last", "least last", "one at an edge")
AIMED_SPRINKLES = (WeightedChoice(("NaN", 1)), WeightedChoice(("specials", 1), ("not finite", 1), ("a row", 1)))
_SPRINKLE = WeightedChoice((None, 52), ("specials", 22), ("not finite", 8), ("zeros", 3), ("echoes", 15))
_RARITY = WeightedChoice((3, 4), (1, 1), (10, 2), (0, 3))  # 0 stands for about once in the tensor
_POINTS = (0.0, 1.0, 0.0, 1.0, -1.0, 0.5, math.pi / 2, math.pi)
_SCALARS = WeightedChoice(("small", 40), ("fraction", 25), ("echo", 15), ("special", 20))
_plain = functools.lru_cache(1024, typed=True)(Recipe)  # making one takes longer than drawing it


@functools.cache
def specials(dtype: DType) -> tuple[Scalar, ...]:
    """Values at which arithmetic in this dtype, or a conversion on the way, changes its behaviour."""
    low, high = limits(dtype)
    unheld = [sign * (2**bits + 1) for bits in (8, 11, 24, 53) for sign in (1, -1)]  # by some float
    wrapping = [2**bits + step for bits in (7, 8, 15, 16, 31, 32) for step in (-1, 0)]
    if not is_float(dtype):
        edges = [0, 1, -1, low, high, low, high, low + 1, high - 1, *unheld, *wrapping]
        return tuple(value for value in edges if low <= value <= high)
    info = finfo(dtype)
    tiny, normal, eps = float(info.smallest_subnormal), float(info.smallest_normal), float(info.eps)
    extremes = [math.nan, math.inf, -math.inf] * 2 + [0.0, -0.0] * 3 + [high, low, high / 2, tiny, -tiny, normal]
    near = [normal - tiny, normal / 4, 1.0, -1.0, 0.5, -0.5, 2.5, 1 + eps, 1 - eps / 2, eps, math.sqrt(high)]
    exponents = [math.log(high), math.log(normal), math.log(tiny), math.acosh(high)]
    rounding = [0.5 - eps / 4, 1 / eps + 1]  # adding a half to these rounds up
    narrowing = (*unheld[::2], 65_520, 2**31, 2**32, 2**63)
    return (*extremes, *near, *exponents, *rounding, *(float(value) for value in narrowing if value <= high))


def draw_recipe(
    draws: Draws, family: str, dtype: DType, size: int, domain: Domain, echo: Echo, source: str | None = None
) -> Recipe:
    """`source` says what to sprinkle, and is empty for nothing. By default that is drawn."""
    recipe = _bulk(draws, family, dtype)
    if domain.between or domain.nonzero:
        recipe = _confined(draws, recipe, family, dtype, domain)
    sprinkle: tuple[Scalar, ...] = ()
    if source := _SPRINKLE(draws) if source is None else source:
        ends = () if is_float(dtype) and domain.between == limits(dtype) else domain.between or ()
        pool = (*ends * 4, *specials(dtype))
        if source == "not finite" and is_float(dtype):
            pool = (math.nan, math.inf, -math.inf)
        elif source == "NaN" and is_float(dtype):
            pool = (math.nan,)
        elif source == "zeros":
            pool = (0.0, -0.0)
        count = draws.integer(1, 2 if source == "not finite" else 4)
        wishes = [echo() if source == "echoes" else pool[draws.integer(0, len(pool) - 1)] for _ in range(count)]
        sprinkle = _usable(wishes, dtype, domain)
    one_in = (_RARITY(draws) or max(size, 1)) if sprinkle else 1
    seed = draws.integer(0, 2**32 - 1)
    return Recipe(recipe.pattern, recipe.low, recipe.high, seed, recipe.scale, sprinkle, one_in)


def repeating(draws: Draws, recipe: Recipe, dtype: DType, domain: Domain) -> Recipe:
    """The recipe for a tensor of a huge shape."""
    recipe = with_outlier(draws, recipe, dtype, domain) if draws.integer(0, 1) else recipe
    return replace(recipe, period=PERIOD, one_in=min(recipe.one_in, PERIOD))


def with_outlier(draws: Draws, recipe: Recipe, dtype: DType, domain: Domain) -> Recipe:
    """The final element stands out, as an extreme or the only non-zero, so that a lost tail shows."""
    outliers = _usable([101, -101, *(domain.between or limits(dtype))], dtype, domain)
    return replace(recipe, last=outliers[draws.integer(0, len(outliers) - 1)]) if outliers else recipe


def summable(recipe: Recipe, dtype: DType, count: int) -> Recipe:
    """Scaled down exactly, until `count` values cannot overflow their sum. An infinity would hide all that follows."""
    excess = count * max(abs(recipe.low), abs(recipe.high)) * recipe.scale / limits(dtype)[1]
    if excess <= 1 or recipe.pattern not in ("integers", "ramp"):  # the others have no scale
        return recipe
    return replace(recipe, scale=recipe.scale / 2 ** math.ceil(math.log2(2 * excess)))


def draw_telling(draws: Draws, aim: str, recipe: Recipe, dtype: DType, domain: Domain) -> Scalar | None:
    """A value that stands out from the recipe's, so that the result shows whether a kernel saw it."""
    low, high = domain.between or limits(dtype)
    above = [x for x in (101, 2**14, high) if x > recipe.high * recipe.scale]
    below = [x for x in (0, -101, -(2**14), low) if x < recipe.low * recipe.scale]
    named = {"greatest last": above, "least last": below, "a row": [-math.inf, -math.inf, -math.inf, 0, low, math.inf]}
    wishes = named.get(aim, [*above, *below, math.nan, math.nan, math.inf])
    usable = _usable(wishes, dtype, domain)
    return usable[draws.integer(0, len(usable) - 1)] if usable else None


def draw_edge(draws: Draws, extent: int) -> int:
    """A place where an axis or a block of it begins or ends."""
    block = 1 << max((extent - 1).bit_length() - 1 - draws.integer(0, 3), 0)
    start = (extent - 1) // block * block  # of the last block
    return (0, extent - 1, start, max(start - 1, 0), block - 1)[draws.integer(0, 4)]


def draw_scalar(draws: Draws, dtype: DType, domain: Domain, echo: Echo) -> Scalar:
    kind = _SCALARS(draws)
    pool: Sequence[Any] = (2, 3, 1, 0, -1, -2, 5, 7, -3, 10, 100)
    if kind == "fraction" and is_float(dtype):
        pool = (0.5, 1.5, -0.5, 0.25, 0.1, -2.5, 1 / 3, 1e-3, 1e5)
    elif kind == "echo":
        pool = [echo()]
    elif kind == "special":
        pool = specials(dtype)
    return _usable([pool[draws.integer(0, len(pool) - 1)], 1, *(domain.between or ())], dtype, domain)[0]


def _usable(wishes: Sequence[Scalar | None], dtype: DType, domain: Domain) -> tuple[Scalar, ...]:
    """Those in the dtype's range and in the domain, as Python numbers of the dtype's category."""
    low, high = limits(dtype)
    kind = float if is_float(dtype) else bool if dtype == BOOL else int
    fitting = [
        kind(x) for x in wishes if x is not None and (low <= x <= high or (kind is float and not math.isfinite(x)))
    ]
    return tuple(value for value in fitting if _inside(value, dtype, domain))


def _inside(value: Scalar, dtype: DType, domain: Domain) -> bool:
    if not domain.between and not domain.nonzero:
        return True
    with np.errstate(all="ignore"):
        held = cast(value, dtype).item()
    if domain.nonzero and held == 0:
        return False
    return not domain.between or all(domain.between[0] <= x <= domain.between[1] for x in (value, held))


def _bulk(draws: Draws, family: str, dtype: DType) -> Recipe:
    if dtype == BOOL:
        constant = draws.integer(0, 1)
        return _plain("integers", *((constant, constant) if family in ("constant", "offset") else (0, 1)))
    floats, (low, high) = is_float(dtype), limits(dtype)
    least = -1 if low else 0  # unsigned dtypes take the non-negative half of each family
    match family:
        case "ramp" if dtype in FLOAT8S:  # it holds few whole numbers
            return _plain("ramp", -7, 2 ** (finfo(dtype).nmant + 1))
        case "ramp":
            return _plain("ramp", 1, 113 if high < 2**15 or is_narrow(dtype) else 1021)
        case "counts":
            return _plain("integers", 1, (3, 9)[draws.integer(0, 1)])
        case "ties":
            return _plain("integers", least * draws.integer(0, 1), draws.integer(1, 2))
        case "ordinary":
            return _plain("bell", -3.0, 3.0) if floats else Recipe("integers", 100 * least, 100)
        case "fractions" if floats:
            return _plain("integers", -12, 12, scale=0.5 ** draws.integer(1, 2))
        case "negative" if low:
            return _plain("uniform", -8.0, -0.25) if floats else Recipe("integers", -100, -1)
        case "offset" if floats:
            # Cancellation shows best while the spread still has half of the digits, so favour that.
            digits = finfo(dtype).nmant
            power = min(draws.integer(min(digits, 4), digits), draws.integer(min(digits, 10), digits))
            mean = (1, -1)[draws.integer(0, 1)] * 2.0**power
            return _plain("bell", mean - 4, mean + 4)
        case "offset":
            top = high >> draws.integer(0, high.bit_length() // 2)
            return _plain("integers", top - 7, top)
        case "scaled" if floats:
            most = (info := finfo(dtype)).maxexp - 2
            powers = (3, 8), (3, 8), (min(9, most), min(33, most)), *[(info.minexp - 4, most)] * 2
            power = draws.integer(*powers[draws.integer(0, 4)])
            return _plain("uniform", -(2.0**power), 2.0**power)
        case "scaled":
            top = high >> draws.integer(0, high.bit_length() - 3)
            return _plain("integers", top * least, top)
        case "near" if floats:
            points = (*_POINTS, math.log(high), -math.log(high))
            point, reach = points[draws.integer(0, len(points) - 1)], 0.5 ** draws.integer(1, finfo(dtype).nmant)
            return _plain("uniform", point - reach, point + reach)
        case "near":
            middle = (1, least or 1)[draws.integer(0, 1)] * 2 ** draws.integer(3, high.bit_length() - 1)
            return _plain("integers", middle - 3, middle + 3)
        case "multiples":
            return _plain("integers", 6 * least, 6, scale=(3.0, 7.0, 10.0, 0.1 if floats else 6.0)[draws.integer(0, 3)])
        case "constant":
            value = (1, 3, 0, 2 * least)[draws.integer(0, 3)]
            return _plain("integers", value, value)
        case "bits":
            return _plain("bits")
    return _plain("integers", 9 * least, 9)


def _confined(draws: Draws, recipe: Recipe, family: str, dtype: DType, domain: Domain) -> Recipe:
    """The recipe if its values lie in the domain, and otherwise the most similar one that does."""
    low, high = limits(dtype)
    if domain.between:
        low, high = max(low, domain.between[0]), min(high, domain.between[1])
    if domain.nonzero:  # keep to one side of zero
        gap = float(finfo(dtype).smallest_normal) if is_float(dtype) else 1
        low, high = (low, -gap) if low < 0 and (high <= 0 or draws.integer(0, 1)) else (max(low, gap), high)
    ends = recipe.low * recipe.scale, recipe.high * recipe.scale
    if recipe.pattern != "bits" and low <= ends[0] and ends[1] <= high and (is_float(dtype) or high - low > 2**20):
        return recipe
    if is_float(dtype):
        low, high = _held_within(low, high, dtype)
        if high - low > 32:
            low, high = (max(low, -16.0), min(high, 16.0)) if low < 16 and high > -16 else (low, high)
        if recipe.pattern in ("integers", "ramp"):  # a grid, so that sums stay exact and values meet
            scale = 2.0 ** (math.frexp(high - low)[1] - 1 - draws.integer(1, 4))
            if math.ceil(low / scale) <= math.floor(high / scale):
                return Recipe("integers", math.ceil(low / scale), math.floor(high / scale), scale=scale)
        return Recipe("uniform", low, high)
    low, high = math.ceil(low), math.floor(high)
    if family in ("ties", "small", "constant") or (high - low > 2**20 and family not in ("bits", "scaled")):
        centre, reach = min(max(0, low), high), 1 if family == "ties" else 9
        low, high = max(low, centre - reach), min(high, centre + reach)
    elif family in ("ramp", "counts", "ordinary") and low <= 0 <= high:
        low = 0
    return Recipe("ramp" if family == "ramp" else "integers", low, high)


def _held_within(low: float, high: float, dtype: DType) -> tuple[float, float]:
    """The range pulled in, where needed, until rounding to the dtype cannot leave it."""
    slack = float(finfo(dtype).eps)
    held_low, held_high = (float(cast(float(end), dtype)) for end in (low, high))
    return (
        float(low) if held_low >= low else low + abs(low) * slack,
        float(high) if held_high <= high else high - abs(high) * slack,
    )
