"""Functions of `p`, which has two elements, as the text of their bodies. Plain Python says what each means."""

import textwrap

import numpy as np

from tests.programs import load

PREAMBLE = """
import collections, dataclasses, itertools, math, random, types
import numpy as np
N = 60
DATA = np.random.default_rng(0).uniform(0.5, 1.5, N)
TABLE, LISTED = np.random.default_rng(1).normal(size=(N, 3)), DATA.tolist()
Point = collections.namedtuple("Point", "x v")
@dataclasses.dataclass
class State:
    x: float
    v: float
class Base:
    def rate(self, y): return -0.1 * y
class Tank(Base):
    def __init__(self, level): self.level, self.spilt, self.cells = level, {"all": 0}, np.zeros(4)
    @property
    def is_full(self): return self.level > 2
    def rate(self, y):
        if y > 1: return 2 * super().rate(y)
        return super().rate(y)
    def fill(self, amounts):
        for amount in amounts:
            self.level += amount + super().rate(self.level) + self.rate(self.level)
            self.cells[1:] = self.cells[:-1] + 0.1 * self.level
            if self.is_full:
                self.spilt["all"] += self.level - 2
                self.level = 2
def clipped(y, low, high):
    if y < low: return low
    elif y > high: return high
    return y
"""
POINTS = np.array([[0.3, 1.1], [0.35, 0.9], [0.6, 1.3]])


def function_of(body):
    return load(f"{PREAMBLE}def f(p):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n").f


ROLLED = {
    "large ints of two types": """
        y, ks = 0, [2**60, 2**61, np.int64(1), 5]
        for i, x in enumerate(DATA): y += x * p[0] * (ks[i % 4] > 9)
        return y""",
    "the value before the last": """
        y = 0
        for x in DATA: last, y = y, 0.9 * y + p[0] * x
        return (y - last) * p[1]""",
    "a flag that is compared by `is`": """
        y, done, n = p[0], False, 0
        while done is False:
            y, n = y * p[1] / 2 + 1, n + 1
            if n >= 50 or y > 99: done = True
        return y + n + (done is True)""",
    "two appends on a trip": """
        ys = []
        for x in DATA:
            ys.append(x * p[0])
            ys.append(p[1])
        return np.var(ys)""",
    "a narrow int for Python's": """
        top, y = -1, p[0]
        for k in (DATA * 99 * p[1] ** 0).astype(np.uint8):
            if k > top: top = k
            y = y / 2 + p[1] * top
        return y""",
    "a step that halves and doubles": """
        y, t, h = p[0], 0.0, 0.01
        while t < 4.0:
            h = min(h, 4.0 - t)
            if h * abs(y) > 0.0513:
                h *= 0.5
                continue
            y, t = y - h * p[1] * y, t + h
            if h * abs(y) < 0.0217: h *= 2.0
        return y""",
    "a product that is made beforehand": """
        y, xs = 0, list(DATA[:8] * p[0])
        for a, b in itertools.product(xs, range(8)):
            xs[7] = xs[7] + p[1]
            y += a * b
        return y""",
    "a slice whose sum is recorded": "y, x = 0, DATA * p[0]\nfor i in range(N): y += np.sin(x[:i].sum() / 9)\nreturn y",
    # What a loop goes over
    "range with a step": "y = 0\nfor i in range(N - 1, 3, -1): y = 0.9 * y + p[0] * DATA[i] * i\nreturn y * p[1] + i",
    "enumerate and zip": """
        y = 0.0
        for k, (a, row) in enumerate(zip(DATA, TABLE * p[1]), start=2): y = np.sin(y + a * row[k % 3]) * p[0] + y / 2
        return y""",
    "reversed": """
        y = p[0]
        for i, x in zip(reversed(range(N)), reversed(DATA)): y = np.cos(y * x) + p[1] * i / N
        return y""",
    "product": """
        m = np.zeros((8, 9))
        for i, j in itertools.product(range(1, 8), range(1, 9)):
            m[i, j] = np.tanh(m[i - 1, j] * p[0] + m[i, j - 1] + p[1])
        return m.sum()""",
    "ndindex": """
        m = np.ones((6, 7))
        for at in np.ndindex(6, 7): m[at] = p[0] * m[at[0] - 1, at[1]] + p[1]
        return m.sum()""",
    "a list of floats": "y = 0\nfor x in LISTED: y = y * p[0] + x * p[1]\nreturn y",
    "a list of pairs": "y = 0\nfor a, b in list(zip(LISTED, LISTED[::-1])): y = y * p[0] + a / b * p[1]\nreturn y",
    "a count that is data": """
        y = p[0]
        for _ in range(np.sum(DATA * p[1] > 0.6)): y = np.sin(y) + 0.01 * p[1]
        return y""",
    "no trips": "y = p[0]\nfor _ in range(np.sum(DATA * p[1] > 9)): y = y * 2\nreturn y * p[1]",
    "while": "y, n = p[0], 0\nwhile y < 50:\n    y *= 1 + 0.1 * p[1]\n    n += 1\nreturn y / n",
    "while true": "y = p[0]\nwhile True:\n    y = y * 1.1 + p[1] / 9\n    if y > 50: break\nreturn y",
    "while with a walrus": "y = p[0]\nwhile (gap := 9 - y) > 0.1: y += 0.05 * gap * p[1]\nreturn y * gap",
    "while that counts": "y, k = p[0], 0\nwhile k < 10 * N:\n    y = np.cos(y) * p[1]\n    k += 1\nreturn y + k",
    "comprehensions": """
        terms = [np.exp(-p[0] * x) for x in DATA]
        pairs = np.array([[a * b for b in p] for a in terms])
        some = sum(t * math.sin(p[1] * x) for t, x in zip(terms, DATA) if x > 0.7)
        return some + pairs.sum() + max(terms) + sum(terms)""",
    "a comprehension within a loop": """
        y = np.ones(12) * p[0]
        for x in DATA: y = np.array([np.sin(y[k - 1] + x * p[1]) for k in range(12)]) * sum(v for v in y if v > 0.5) / 9
        return y.sum()""",
    "a triangle": """
        total = 0.0
        for i in range(N):
            for j in range(i + 1, N):
                if DATA[i] * p[1] < DATA[j]: continue
                total += (DATA[i] - p[0] * DATA[j]) ** 2
        return total""",
    "short around long": "y = p[0]\nfor _ in range(5):\n    for x in DATA: y = np.sin(y + x) * p[1]\nreturn y",
    # Branches
    "operators": """
        y = p[0]
        for x in DATA:
            y = y * 0.5 + (x if 0.7 < x * p[1] <= 1.2 or not y > 0.6 and x > 1 else -x * np.sin(y)) + (y > 1)
        return y""",
    "min and max": "y = p[0]\nfor x in DATA: y = max(0, min(y * x + p[1] - 1, 2.0, x * 3)) + 0.1 * y\nreturn y",
    "any and all": """
        y = p.copy()
        for x in DATA:
            y = y * 0.8 + 0.1 * x if all(v < 0.55 for v in y) or any(y > 1) else y * 0.5
        return y.sum()""",
    "returns in a helper": "y = p[0]\nfor x in DATA: y = 0.6 * y + clipped(p[1] * x, 0.8, 1.25)\nreturn y",
    "break within break": """
        y = p[0]
        for x in DATA:
            for k in range(N):
                y += 0.01 * x * p[1]
                if k * y > 20: break
            else:
                continue
            y *= 0.9
            if y > 2.2: break
        return y""",
    "a variable for after the break": """
        for k, x in enumerate(DATA):
            if x * p[1] * k > 40:
                found = x * p[0]
                break
        else:
            found = -1.0
        return found * p[1]""",
    "none until it is found": """
        found = None
        for k, x in enumerate(DATA):
            if x * p[1] * k > 70:
                found = x * p[0]
                break
        return p[1] if found is None else found""",
    "the best so far": """
        best, where = None, -1
        for k, row in enumerate(TABLE):
            cost = np.sum((row[:2] - p) ** 2)
            if best is None or cost < best: best, where, kept = cost, k, row
        return best + where + kept[2] * p[0]""",
    "arms that would raise": """
        total = 0.0
        for i in range(N):
            gap = p[1] * DATA[i] - 1
            assert gap > -9, "never"
            if gap > 0 and i + 1 < N and DATA[i + 1] > p[0]: total += math.log(gap) + N // (i + 1 - N)
            elif gap < -100: raise ValueError(f"{gap} at {i}")
        return total""",
    "ints from floats": """
        bins, y = np.zeros(8), 0.0
        for x in DATA:
            place = x * p[1] * 3
            k = int(place)
            bins[k] += place - k
            bins[math.ceil(place)] += round(place) * p[0]
        return bins @ bins""",
    # Arrays
    "writes that need no traced value": """
        counts, y = np.zeros(3), p[0]
        for x in DATA:
            counts[0] += 1
            step = np.zeros(2)
            if x * p[1] > 1: step[1] = 1.0
            else: counts.fill(2)
            y = 0.5 * y + counts[0] + step[1]
        return y + counts.sum()""",
    "a swap": """
        a, b = np.linspace(0, 1, 6) * p[0], np.zeros(6)
        for x in DATA:
            b[1:-1] = 0.45 * (a[2:] + a[:-2]) + 0.01 * p[1] * x
            a, b = b, a
        return a @ a + b.sum()""",
    "a rotation that is seen from outside": """
        a, b, c = np.ones(3) * p[0], np.zeros(3), np.zeros(3)
        first, tail = a, b[1:]
        for x in DATA[1:]:
            c[:] = np.sin(a + b * x) * p[1]
            a, b, c = b, c, a
            tail *= 0.9
        return first @ first + a.sum()""",
    "the one before": """
        before, now = p * 0, p
        for x in DATA: before, now = now, np.sin(now * x) - 0.5 * before
        now[0] = 1.0
        return before @ now""",
    "rows that it goes over": """
        rows = np.outer(DATA, p)
        for i, row in enumerate(rows[:-1]):
            row *= 0.5
            rows[i + 1] += np.tanh(row[::-1])
        return np.sum(rows**2)""",
    "single precision": """
        y = 0.0
        for x in (DATA + 0 * p[0]).astype("f4"): y = y * 0.5 + x
        return p[0] * p[1] * y if y.dtype == "f4" else None""",
    "ops that stay on NumPy": """
        y, a = TABLE[:8, 0] * p[0], np.ones((20, 20))
        for x in DATA:
            y = np.sort(np.fft.ifft(np.fft.fft(y[::-1]) * 0.9).real + np.interp(y * p[1], DATA.cumsum() - 9, DATA) * x)
            if x > 1: a, y = a.T * 0.9, y + np.linalg.eigvalsh(np.outer(y, y)[:2, :2] / 99 + np.diag([1, 2]))[0] / 9
        return y.sum() + a.sum()""",
    "large arrays that change places": """
        a, b, c = np.outer(DATA, DATA[:9]) * p[0], np.zeros((N, 9)), np.ones((N, 9))
        for x in DATA:
            b[1:] = np.sin(a[:-1] + c[1:] * p[1])
            if x > 1: a, b = b, a
            elif x > 0.8: a, b, c = c * 0.5, a, b
            for _ in range(10): c = c[::-1] * 0.99
        return a.sum() + b[3].sum() * c[7, 1]""",
    # Slices
    "a window": "y, x = 0, DATA * p[0]\nfor i in range(N - 2): y += np.tanh(x[i : i + 3] @ TABLE[0] * p[1])\nreturn y",
    "a growing slice": """
        x = DATA * p[0]
        for i in range(1, N): x[i] += p[1] * np.mean(x[:i] * x[i - 1 :: -1]) / 3 + 0.1 * np.max(x[i:]) + len(x[:i]) / N
        return x.sum()""",
    "a slice that is clipped": """
        y, x = 0, DATA * p[0]
        for i in range(N): y += np.sin(x[max(0, i - 4) : i + 3].sum()) * x[i : i + 9 : 2].size
        return y""",
    "a slice from the end": """
        y, x = 0, DATA * p[0]
        for i in range(N): y += np.cos(np.sum(x[-i:]) + sum(x[: -i - 1]))
        return y""",
    "elimination": """
        a = np.eye(N) * 9 + np.outer(np.sin(DATA * p[0]), DATA) * p[1] / 9
        for k in range(N - 1):
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
        return np.log(np.diag(a)).sum()""",
    "sparse rows": """
        starts, y, x = np.cumsum(np.arange(41) % 3), 0, DATA * p[0]
        for i in range(40):
            a, b = starts[i], starts[i + 1]
            y += np.sin(p[1] + DATA[a:b] @ x[np.arange(N)[::-1][a:b]])
            for v in x[a:b]: y += v * v
        return y""",
    # Objects and lists
    "an object": "tank = Tank(p[0])\ntank.fill(DATA * p[1] * 0.7)\nreturn tank.spilt['all'] + tank.cells.sum()",
    "new objects": """
        s, q, d = State(p[0], 0.0), Point(0, p[1]), {"y": [p[0], 1]}
        for x in DATA:
            s = State(s.x + 0.1 * s.v, s.v - 0.1 * x * q.v)
            q = Point(q.x + 1, np.cos(s.x)) if s.v > -0.2 else Point(q.x, q.v * 0.5)
            d = {"y": [d["y"][1] * 0.5, s.x]}
        return s.x + q.x * q.v + d["y"][0]""",
    "a closure that assigns": """
        total = 0
        def add(x):
            nonlocal total
            if x > 1: total = total * 0.9 + x
        for x in DATA: add(x * p[1] + p[0])
        return total""",
    "a list that is read": """
        path = [p[0], 1.0]
        for i, x in enumerate(DATA): path.append(0.5 * path[-1] * x + 0.2 * np.cos(path[i] * p[1]) + len(path) / N)
        return np.sum(np.array(path) ** 2) + path[-1] + path[7]""",
    "lists of arrays and of pairs": """
        y, ys, both = p, [], []
        for k, x in enumerate(DATA):
            y = np.sin(y * x) + p
            ys.append(y)
            both.append((k, y[0]))
        stacks = np.stack(ys, 1).sum(0) @ DATA + np.concatenate(ys)[5] + np.vstack(ys)[3, 1] + np.hstack(ys)[8]
        return stacks + np.column_stack(ys)[1, 4] + both[9][0] * both[9][1]""",
    "a list within a list": """
        y, all = p[0], []
        for x in DATA:
            for k in range(12):
                y = np.cos(y + x * p[1])
                all.append(y)
        return np.mean(all)""",
    "a list that is filtered": """
        kept = []
        for x in DATA:
            if x > 1: kept.append(x * p[0])
        return np.var(kept) * p[1]""",
    "a list as an array": """
        dp = [0.0] * N
        for i in range(1, N): dp[i] = np.sin(dp[i - 1] + LISTED[i] * p[0]) * p[1]
        return sum(dp)""",
    # Draws
    "draws": """
        rng, y = np.random.default_rng(3), p.copy()
        for _ in range(N): y = 0.9 * y + rng.normal(y[0] / 9, p[0], 2) + rng.integers(3) * rng.random()
        return y @ y + rng.random()""",
    "draws of one kind, within": """
        rng, y = np.random.RandomState(3), p[0]
        for _ in range(N):
            for _ in range(12): y = 0.9 * y + p[1] * rng.randn(2)[1]
        return y + rng.rand()""",
    "python's draws": """
        r, y = random.Random(1), p[0]
        for _ in range(N): y = 0.9 * y + r.gauss(0, p[1]) + r.random()
        return y + r.random()""",
}

UNROLLED = {
    "an array that grows": (
        "y = p.copy()\nfor x in DATA: y = np.append(y, np.cos(y[-2] * x))\nreturn y @ y",
        r"`y` is float64\[\d",
    ),
    "closures that bind late": (
        """
        later = []
        for i in range(N):
            y = p[0] * DATA[i]
            later.append(lambda k=i: y * p[1] + k + i)
        return later[3]()""",
        "function",
    ),
    "an iterator": ("it, y = iter(LISTED), p[0]\nfor _ in range(N): y = y * p[1] / 2 + next(it)\nreturn y", "iterator"),
    "a generator": ("y = p[0]\nfor x in (v for v in LISTED): y = y * p[1] / 2 + x\nreturn y", "goes over"),
    "a mask": ("y = 0\nfor x in DATA: y += p[1] * DATA[DATA > x].sum()\nreturn y * p[0]", "value"),
    "a dict that grows": ("d = {}\nfor i in range(N): d[i] = p[0] * i\nreturn d[7] * p[1]", "value"),
    "a queue": ("q = [p[0], p[1]]\nfor x in DATA: q.append(np.sin(q.pop(0) * x))\nreturn q[0]", "rearranges"),
    "an exception that is caught": (
        "y = p[0]\nfor x in DATA:\n    try: y = y * p[1] / 2 + {}[0]\n    except KeyError: y = y + x\nreturn y",
        "catches",
    ),
    "a draw on one path": (
        """
        rng, y = np.random.default_rng(0), p[0]
        for x in DATA: y = y * p[1] / 2 + (rng.random() if x > 1 else 0)
        return y""",
        "draws",
    ),
    "an appended array that is written": (
        "y, ys = p * 1, []\nfor x in DATA:\n    y *= x\n    ys.append(y)\nreturn np.sum(ys)",
        "another name",
    ),
}

SET_BACK = {
    "rows that are told apart by `is`": """
        y, rows = 0, [p * x for x in DATA[:10]]
        for _ in range(33):
            for b in rows:
                if b is not rows[3]: y += b @ b
        return y""",
    "objects that are told apart by `!=`": """
        y, tanks = 0, [Tank(p[0] * x) for x in DATA]
        for tank in tanks:
            if tank != tanks[20]: y += tank.level
        return y""",
    "objects that are looked for": """
        y, tanks = 0, [Tank(p[0] * x) for x in DATA]
        some = {tanks[30]}
        for tank in tanks: y += tank.level * (1 + (tank in some) + (tank in tanks[40:42]))
        return y""",
    "buffers that are told apart": """
        a = first = p * 1
        b, y = p * 2, 0
        for x in DATA:
            y += x * a[0] * (a is first)
            a, b = b, a
        return y""",
    "the best of some dicts": """
        rows = [{"v": x * p[0]} for x in DATA]
        best = rows[0]
        for row in rows:
            if row["v"] > best["v"]: best = row
        best["v"] = p[1]
        return sum(row["v"] for row in rows)""",
    "an element that changes before its turn": """
        y, rows = 0, [[x * p[0], 0.0] for x in DATA]
        last = rows[-1]
        for row in rows:
            last[1] += p[1]
            y += row[0] + row[1]
        return y""",
    "an appended dict that is changed": """
        rows = []
        for x in DATA:
            row = {"v": x * p[0]}
            rows.append(row)
        rows[-1]["v"] = p[1]
        return row["v"] * 1""",
    "an array in two lists": """
        a, b = [], []
        for x in DATA:
            u = p * x
            a.append(u)
            b.append(u)
        a[0] += p
        return b[0].sum()""",
    "a list of work": """
        y, work = 0, list(range(40))
        for i in work:
            y += DATA[i] * p[0]
            if i < 9 and DATA[i] * p[1] > 0.3: work.append(i + 41)
        return y""",
    "a list of work within a trip": """
        y = 0
        for x in DATA:
            work = [0]
            for i in work:
                y += x * p[0]
                if i < 3: work.append(i + 1)
        return y""",
    "an int that may be NumPy's": """
        n = 1
        for i in range(70):
            n *= 2
            if p[0] > 99: n = np.argmax(p)
        return p[1] * (n / 2**70)""",
    "a bool that may be NumPy's": """
        y = 0
        for i, x in enumerate(DATA):
            flag = x * p[0] > 0 if i % 2 else True
            y += p[1] * (flag + flag)
        return y""",
    "a number whose type is asked": """
        y = 0
        for x, c in zip(DATA, [1, 2.5] * 30): y += x * p[0] * isinstance(c, int)
        return y""",
    "a masked array": """
        y, counts = 0, np.ma.zeros(2)
        for x in DATA:
            counts += 1
            y += x * p[0]
        return y * float(counts[0])""",
    "a write before it is rebound": """
        u = p
        for x in DATA:
            u[0] = u[1] * x
            u = np.cos(u)
        return u.sum() + p[0]""",
    "a transpose": """
        m = np.zeros((N, 2)).T
        for i in range(N): m[:, i] = m[:, i - 1] * 0.5 + p
        m.T.ravel()[3] = 9
        return m.sum()""",
    "an int beyond 64 bits": """
        n, y = 1, p[0]
        for x in DATA:
            n *= 3
            y = y / 2 + p[1] * (n % 7) + n / 1e30
        return y""",
    "an arm that cannot be traced": """
        y = p[0]
        for i in range(N):
            y = np.cos(y) * p[1]
            if i == 40: y = y + len(sorted({1.0: i}.items())[0][1] * "a")
        return y""",
    "python's division by zero": """
        y, rate = p[0], 0.0
        for x in DATA:
            try: y = y + 1 / rate
            except ZeroDivisionError: y = y + 1
            rate = p[1] * x
        return y""",
    "a write into what may be the first": """
        first = y = p * 1
        for _ in range(np.sum(DATA * p[1] > 1.6)): y = y * 1.1
        y[0] = 5
        return first @ y""",
    "a swap in some trips, and a write in some": """
        a, b, total = p * 1, p * 2, 0.0
        for i in range(N):
            if i % 2: a, b = b, a
            if DATA[i] * p[1] > 1: a[0] += p[0]
            total += a[0]
        return total""",
    "a swap that is seen afterwards": """
        a, b = p * 1, p * 0
        both = a, b
        for x in DATA:
            b[:] = np.sin(a * x)
            a, b = b, a
        return both[0] @ both[1]""",
    "a variable that only some trips bind": """
        for i in range(N):
            if DATA[i] * p[1] > 1: last = DATA[i] * p[0]
        return last""",
    "a list that outgrows its room": """
        y, ys = np.ones(4000) * p[0], []
        while y[0] < 9:
            y = y + 0.1 * p[1]
            ys.append(y)
        return np.mean(ys)""",
    "a complex power": "y = 0\nfor i in range(N): y += abs((30.5 - i) ** float(p[0]))\nreturn y",
    "a list that two names have": """
        a = b = [p[0]]
        for x in DATA:
            if x * p[1] > 9: a = [x]
        a.append(p[1])
        return sum(b)""",
}
