"""Code that keeps state and has effects tells the same story under `function` as in plain Python, and is replayed."""

import abc
import collections
import configparser
import contextlib
import copy
import dataclasses
import datetime
import enum
import fractions
import functools
import heapq
import io
import itertools
import logging
import operator
import os
import random
import sys
import tempfile
import textwrap
import threading
import tracemalloc
import types
import typing
import warnings

import numpy as np
import optree
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import scipy.spatial
import scipy.stats

import tracer
from tests.functions.state.test_guards import module_from
from tests.support import assert_same, numeric_gradient
from tracer.functions.state import recording

NAMES = [collections, configparser, contextlib, copy, dataclasses, datetime, enum, fractions, functools, heapq, io]
NAMES += [abc, itertools, logging, operator, optree, os, random, scipy, sys, threading, types, typing]
NAMES += [warnings]

# Each story has its set-up, the body of `f(x)`, and what the caller does and sees after call `i`.
REPLAYED = {
    "arrays of an object": (
        "s = NS(u=np.zeros(3), flux=np.zeros(4), t=0.0)",
        "s.u[:] += x; s.flux[1:-1] = np.diff(s.u); s.u -= 0.1 * np.diff(s.flux); s.t += 0.1; return s.u.sum() * s.t",
        "vars(s)",
    ),
    "plain writes": ("u = np.zeros(3)", "u[0] += 1; u.sort(); np.add(u, 1, out=u); return (u * x).sum()", "u"),
    "a view that is an attribute too": (
        "u = np.ones(5); s = NS(u=u, inner=u[1:-1], ends=u[::4])",
        "s.inner *= np.sin(x); s.ends += s.u[2]; return s.u.sum()",
        "u",
    ),
    "views of a hidden base": (
        "a, b = (lambda u: (u[:3], u[1:]))(np.ones(4))",
        "a[:] = a + x; b[-1] = b[0]; return (a * b).sum()",
        "a, b",
    ),
    "swapped buffers": (
        "s = NS(a=np.zeros(3), b=np.ones(3)); first = s.a",
        "s.a[:] = np.sin(s.b + x); s.a, s.b = s.b, s.a; return s.b.sum()",
        "vars(s), s.a is first",
    ),
    "rebound arrays": (
        "s = NS(w=np.ones(3))",
        "s.w = s.w - 0.1 * x; s.same = s.w; return s.w.sum()",
        "s.w, s.w is s.same",
    ),
    "global": ("n = 0", "global n; n += 1; return x.sum() * n", "n"),
    "closure": (
        "def make():\n k = 1.0\n def up(v):\n  nonlocal k\n  k = k / 2 + v\n return up, lambda: k\nup, get = make()",
        "up(x[0]); return get() * x[1]",
        "get()",
    ),
    "items": (
        "d = {'a': 1.0}; e = [0.0, 1.0]",
        "d['a'] += x[0]; e[-1] *= 0.5; d['b'] = e[1]; return d['a'] * e[-1]",
        "d, e",
    ),
    "deleted": ("d = {}", "d['t'] = x * 2; y = d.pop('t'); d.setdefault('k', 2.0); return y.sum() * d['k']", "d"),
    "history": ("h = []", "h.append({'loss': x.sum()}); h.extend([1, x[0]]); return h[-3]['loss'] * 2", "h"),
    "length of a history": ("h = []", "h.append(x[0]); return x.sum() / len(h)", "h"),
    "window": ("w = collections.deque([0.0] * 3, 3)", "w.append(x.sum()); return sum(w)", "list(w)"),
    "queue": ("q = [float(k) for k in range(30)]", "return x.sum() * q.pop(0)", "q"),
    "counter": ("c = collections.Counter()", "c['calls'] += 1; return x.sum() * c['calls']", "dict(c)"),
    "defaultdict": ("d = collections.defaultdict(list)", "d['x'].append(x[0]); return x.sum()", "dict(d)"),
    "class attribute": (
        "class A:\n n = 0\n def up(self): type(self).n += 1; return self.n\na = A()",
        "return x.sum() * a.up()",
        "A.n",
    ),
    "slots and descriptors": (
        "class Twice:\n def __get__(self, o, k): return 2 * o.v\n def __set__(self, o, v): o.v = v / 2\n"
        "class A:\n __slots__ = ('v',)\n p = Twice()\na = A(); a.v = 1.0",
        "a.p += x[0]; return a.p * x[1]",
        "a.v",
    ),
    "own __setattr__": (
        "class A:\n def __setattr__(self, k, v): super().__setattr__(k, 2 * v); seen.append(k)\nseen = []; a = A()",
        "a.v = x[0]; return a.v",
        "vars(a), seen",
    ),
    "through __dict__": ("s = NS(k=1.0)", "vars(s)['k'] += x[0]; s.j = s.k; return s.__dict__['j']", "vars(s)"),
    "made objects": (
        "@dataclasses.dataclass(frozen=True)\nclass R:\n v: object\n k: dataclasses.InitVar[int] = 2\n"
        " def __post_init__(self, k): object.__setattr__(self, 'w', np.array([self.v[0], k]))\nkept = []",
        "kept.append(R(x * 2, 3)); return kept[-1].w.prod()",
        "[vars(r) for r in kept]",
    ),
    "a stored closure": ("s = NS()", "y = x * 2; s.get = lambda: y.sum(); return s.get()", "s.get()"),
    "print": (
        "t = io.StringIO()",
        "print(f'{x.sum():.2f} {x!r:>9}', x, '%g' % x[0], file=t); return x[0]",
        "t.getvalue()",
    ),
    "print of state": (
        "t, s = io.StringIO(), NS(k=0.0)",
        "s.k += x[0]; print(s, file=t); s.k *= 2; return s.k",
        "t.getvalue()",
    ),
    "stored text": ("lines = []", "lines.append(f'at {x[0]:.1f}'.upper() + '!'); return x[1]", "lines"),
    "redirected": (
        "t = io.StringIO()",
        "with contextlib.redirect_stdout(t):\n print(x[0])\nreturn x[1]",
        "t.getvalue()",
    ),
    "draws": (
        "r = np.random.default_rng(0)",
        "return x[r.integers(0, 3, 2)].sum() + r.normal(x[0], x[1])",
        "r.random()",
    ),
    "draws and branches": (
        "r = np.random.default_rng(2)",
        "return x[0] if r.random() < 0.5 else x[1] + r.random()",
        "0",
    ),
    "large draws and branches": (
        "r = np.random.RandomState(2)",
        "y = r.rand(10_000).mean(); return x[0] if y < 0.5 else x[1] + r.rand()",
        "0",
    ),
    "global draws": (
        "np.random.seed(0); random.seed(0)",
        "return np.random.uniform(0, x).sum() + random.gauss(x[0], 1)",
        "0",
    ),
    "scipy's draws": ("np.random.seed(0)", "return scipy.stats.norm.rvs(x[0], x[1]) + scipy.stats.expon(2).rvs()", "0"),
    "shuffled": (
        "r, order = np.random.default_rng(0), np.arange(3)",
        "r.shuffle(order); own = np.arange(3); r.shuffle(own); return x[order] @ (x[own] + [0, 1, 5])",
        "order",
    ),
    "shuffled list": ("random.seed(1)", "k = [0, 1, 2]; random.shuffle(k); return x[k[0]] * x[1]", "0"),
    "iterators": (
        "count, squares = itertools.count(), (float(k * k) for k in range(99))",
        "return x[0] * next(count) + sum(itertools.islice(squares, 2)) * x[1]",
        "next(count)",
    ),
    "a generator that reads state": (
        "s = NS(k=0)\ndef watch():\n while True: yield 2 * s.k\ng = watch()",
        "s.k += 1; return x[0] * next(g)",
        "s.k",
    ),
    "a caught error of a library": (
        "t = io.StringIO()",
        "try:\n k = float(t.getvalue())\nexcept ValueError:\n k = 7.0\nreturn k * x[0]",
        "t.write('1') if i == 4 else 0",
    ),
    "a lock": ("lock = threading.Lock()", "with lock:\n return x[0] if x[1] > 4 else x[2]", "lock.locked()"),
    "error settings": (
        "",
        "old = np.seterr(all='ignore'); y = np.log(x - 2); np.seterr(**old); return np.nansum(y[2:])",
        "np.geterr()",
    ),
    "warning filters": (
        "",
        "with warnings.catch_warnings():\n warnings.simplefilter('ignore'); y = np.sqrt(x - 1.5)\nreturn y[2]",
        "len(warnings.filters)",
    ),
    "settings file": (
        "c = configparser.ConfigParser(); c['u'] = {'k': '2'}",
        "return x[0] * c.getfloat('u', 'k')",
        "c.set('u', 'k', str(i // 5))",
    ),
    "import": (
        "m = sys.modules['rates'] = types.ModuleType('rates'); m.RATE = 1.0",
        "from rates import RATE; import rates; return x[0] * RATE * rates.RATE",
        "setattr(m, 'RATE', i + 2.0)",
    ),
    "format of an attribute": (
        "s = NS(k=1)",
        "return x[0] * len('{0.k}'.format(s))",
        "setattr(s, 'k', 10 ** (i // 5))",
    ),
    "dispatch": (
        "@functools.singledispatch\ndef g(a): return 0.0\n"
        "g.register(np.ndarray, lambda a: np.array([a[0], s.k]).prod())\n"
        "s = NS(k=1.0)",
        "return g(x)",
        "setattr(s, 'k', i / 2)",
    ),
    "comparisons inside sorted": (
        "class A:\n def __init__(self, v): self.v = v\n"
        " def __lt__(self, o): return np.array([s.k * self.v]) < s.k * o.v\n"
        "s = NS(k=1)",
        "return sorted(map(A, x))[0].v",
        "setattr(s, 'k', 1 if i < 5 else -1)",
    ),
    "a tree": (
        "",
        "pairs = scipy.spatial.cKDTree(tracer.stop_gradient(x)[:, None]).query_pairs(1.5, output_type='ndarray')\n"
        "return np.sum(x[pairs[:, 0]] * x[pairs[:, 1]])",
        "0",
    ),
    "pandas": (
        "df = pd.DataFrame({'b': [4.0, 3, 2, 1]})",
        "return x[0] * df[df.b > tracer.stop_gradient(x[0]) / 3].b.sum() + x[1] * df['b'].to_numpy()[0]",
        "df.update({'b': df.b + 0.1})",
    ),
    "numbers that become inputs": (
        "s, a = NS(dt=1.0, n=1), scipy.sparse.csr_array(np.eye(3))",
        "k = datetime.timedelta(seconds=s.dt).total_seconds() + pow(s.n, 5, 7) + float(fractions.Fraction(s.n, 3))\n"
        "return k * ((a / s.dt) @ x).sum()",
        "vars(s).update(dt=i + 2.0, n=i + 2)",
    ),
    "a list that is stored into during a loop over it": (
        "h = [1.0, 2.0, 3.0]",
        "t = 0\nfor i, v in enumerate(h):\n t = t + v\n if i < 2:\n  h[i + 1] = v * 0.5 + x[i]\nh[0] = x[2]\nreturn t",
        "h",
    ),
    "a list that grows during a loop over it": (
        "h = [1.0]",
        "t = 0\nfor v in h:\n t = t + v\n if len(h) < 3:\n  h.append(v + x[0])\ndel h[1:]\nh[0] = x[1]\nreturn t",
        "h",
    ),
    "a list that shrinks during a loop over it": (
        "h = [1.0, 2.0, 3.0]",
        "t = 0\nfor v in h:\n t = t + v\n h.pop()\nh[:] = [x[0], x[1], t * 0.1]\nreturn t",
        "h",
    ),
    "a dict that is stored into during a loop over it": (
        "d = {'a': 1.0, 'b': 2.0}",
        "t = 0\nfor k, v in d.items():\n d['b'] = v + x[0]\n t = t + v\nd['a'] = x[1]\nreturn t",
        "d",
    ),
    "a view of a dict that is taken before a store": (
        "d = {'a': 1.0}",
        "v = d.values()\nd['a'] = d['a'] + x[0]\nreturn sum(v)",
        "d",
    ),
    "an array that is written during a loop over it": (
        "u = np.ones(3)",
        "t = 0\nfor i, r in enumerate(u):\n t = t + r\n if i < 2:\n  u[i + 1] = r * 0.5 + x[i]\nreturn t",
        "u",
    ),
    "views and iterators from before a write": (
        "u = np.zeros(3)",
        "v = u[1:]\nm = v.sum\nit = iter(u)\nu[:] = x\n"
        "return v @ v + m() + next(it) + max(v) + float(v[0]) + (v[0] in u) + len(v.tolist()) * v.tolist()[0]",
        "u",
    ),
    "a written array in a dict": (
        "d = {'a': np.zeros(3)}",
        "d['a'][:] = x\nreturn optree.tree_sum(optree.tree_map(np.sum, d)) + sum(map(np.sum, d.values()))",
        "0",
    ),
    "a written array in a deque": (
        "d = collections.deque([np.zeros(3)])",
        "d[0][:] = x\nreturn np.sum(d) + np.stack(d).sum()",
        "0",
    ),
    "a written array in a named tuple": (
        "P = collections.namedtuple('P', 'a b')\np = P(np.zeros(3), np.ones(3))",
        "p.a[:] = x\nreturn np.sum(p)",
        "0",
    ),
    "a mapped file": (
        "p = new_path()\nu = np.memmap(p, float, 'w+', shape=3)",
        "u[:] += x\nreturn (u * x).sum()",
        "np.fromfile(p)",
    ),
    "an object that is both called and iterated over": (
        "class S:\n def __init__(s):\n  s.l = [1.0, 2.0]\n def __call__(s, v):\n  return v * s.l[0]\n"
        " def __iter__(s):\n  return iter(s.l)\nm = S()",
        "return sum((i * v for i, v in enumerate(m))) * sum(map(m, x))",
        "m.l.__setitem__(1, i + 3.0)",
    ),
    "the members of an enum": (
        "class M(enum.Enum):\n A = 1\n B = 2\ns = NS(m=M.A)",
        "return x[s.m.value] * (2 if s.m is M.A else 3) * M(1).value * M['B'].value * len(list(M))",
        "setattr(s, 'm', M.B if i % 2 else M.A)",
    ),
    "chained lists": (
        "h = [[1.0], [2.0]]",
        "return x[0] * sum(itertools.chain.from_iterable(h))",
        "h[0].__setitem__(0, i + 3.0)",
    ),
    "rows as arguments": (
        "h = [[1.0, 2.0]]",
        "return x[0] * sum(itertools.starmap(operator.mul, h))",
        "h[0].__setitem__(0, i + 3.0)",
    ),
    "an iterator of arrays": (
        "class I:\n n = 0\n def __iter__(s):\n  return s\n def __next__(s):\n  s.n += 1\n  if s.n % 3 == 0:\n"
        "   raise StopIteration\n  return np.ones(3) * s.n\ng = I()",
        "return sum((a @ x for a in g))",
        "g.n",
    ),
    "the lines of a file": (
        "p = new_path()\nnp.savetxt(p, [1, 2])",
        "with open(p) as h:\n k = [float(l) for l in h]\nreturn sum(k) * x[0]",
        "np.savetxt(p, [i, 3])",
    ),
    "containers given to a gradient": (
        "h = []\nc = {'k': 1.0}\ndef g(x, h, c):\n h.append(x[0] * 1)\n c['k'] = c['k'] + 1\n"
        " return (x * x).sum() * c['k']",
        "return tracer.grad(g)(x, h, c).sum()",
        "h, c",
    ),
    "containers given to an inner function": (
        "h = []\nc = {'k': 1.0}\n@tracer.function\ndef g(x, h, c):\n h.append(x[0] * 1)\n c['k'] = c['k'] + 1\n"
        " return (x * x).sum() * c['k']",
        "return g(x, h, c)",
        "h, c",
    ),
    "containers given to remat": (
        "c = {'k': 1.0, 'n': 0}\ndef g(x, c):\n c['n'] += 1\n return (x * x).sum() * c['k']",
        "return tracer.remat(g)(x, c)",
        "c.update(k=i + 2.0), c['n']",
    ),
    "values stored under remat": (
        "h = []\ns = NS()\ndef g(x):\n y = np.sin(x)\n h.append(y.sum())\n s.y = y\n return (y * x).sum()",
        "return tracer.remat(g)(x) + s.y[0]",
        "h, s.y",
    ),
    "parameters in a defaultdict": (
        "s = NS(p=collections.defaultdict(float, w=np.ones(3)))",
        "g = tracer.grad(lambda p: (p['w'] ** 2 * x).sum())(s.p)\ns.p['w'] = s.p['w'] - 0.01 * g['w']\n"
        "return s.p['w'].sum()",
        "s.p['w']",
    ),
    "an outer dict as the result of a derivative": (
        "d = {'w': np.ones(3)}",
        ""
        "y = tracer.jvp(lambda v: d, (x,), (x,))[0]['w'] @ x\n"
        "return y + tracer.value_and_grad(lambda v: (v.sum(), d), has_aux=True)(x)[0][1]['w'] @ x",
        "d.update(w=np.ones(3) * i)",
    ),
    "an outer dict as the result of a branch": (
        "d = {'w': np.ones(3)}",
        "return tracer.cond(x[0] > 0, lambda: d, lambda: {'w': x})['w'] @ x",
        "d.update(w=np.ones(3) * i)",
    ),
    "an outer dict as the result of a batch": (
        "d = {'w': np.ones(3)}",
        "return tracer.vmap(lambda v: (d, v))(x)[0]['w'].sum() * x[0]",
        "d.update(w=np.ones(3) * i)",
    ),
    "a deep copy of a written array": (
        "s = NS(u=np.zeros(3), k=1.0)",
        "s.u[:] = x * s.k\nc = copy.deepcopy(s)\nc.u *= 2\ns.k += 1\nreturn c.u @ s.u",
        "vars(s)",
    ),
    "a deep copy of changing values": (
        "s = NS(u=np.ones(3), d={'k': [1.0]})",
        "c = copy.deepcopy(s)\nc.u *= x\nreturn c.u.sum() * c.d['k'][0]",
        "s.u.__iadd__(1), s.d['k'].__setitem__(0, i + 2.0)",
    ),
    "a deep copy with a cycle": (
        "@dataclasses.dataclass\nclass A:\n u: object\n p: object = None\na = A(np.zeros(3))\na.p = [a, a.u]\nh = []",
        "a.u += x\nc = copy.deepcopy(a)\nh.append(c)\nc.p[1] *= 2\nreturn c.p[0].u @ x",
        "[k.u for k in h], h[-1].p[0] is h[-1]",
    ),
    "a deep copy with a bound method": (
        "class A:\n def __init__(s):\n  s.u = np.zeros(3)\n  s.g = s.m\n  s.a = np.tanh\n def m(s):\n"
        "  return s.u.sum()\na = A()",
        "a.u += x\nc = copy.deepcopy(a)\nc.u *= 2\nreturn c.g()",
        "a.u",
    ),
    "copies of slots": (
        "class A:\n __slots__ = ('u', 't')\na = A()\na.u = np.zeros(3)\na.t = {1}",
        "a.u += x\nreturn copy.deepcopy(a).u @ x + copy.copy(a).u[0]",
        "a.u",
    ),
    "a shallow copy of changing values": (
        "class A:\n pass\ns = A()\ns.u = np.ones(3)\ns.k = 1.0",
        "c = copy.copy(s)\nc.k = c.k * x[0]\nreturn c.k * c.u.sum()",
        "s.u.__iadd__(1), setattr(s, 'k', i + 2.0)",
    ),
    "state of one thread": ("s = threading.local()\ns.k = 1.0", "s.k += x[0]\nreturn s.k", "s.k"),
    "items as attributes": (
        "class D(dict):\n __getattr__ = dict.__getitem__\n __setattr__ = dict.__setitem__\nd = D(k=1.0)",
        "d.j = d.k * x[0]\nreturn d.j",
        "d.update(k=i + 2.0), d['j']",
    ),
    "an object as an index": (
        "class K:\n v = 0\n def __index__(s):\n  return s.v\nk = K()",
        "return x[k] * len(range(k)) + [1, 2][k] * x[2]",
        "setattr(k, 'v', i % 2)",
    ),
    "a class that is registered later": (
        "class P(abc.ABC):\n pass\nclass A:\n pass\na = A()",
        "return x[0] if isinstance(a, P) else x[1]",
        "P.register(A) and 0 if i == 4 else 0",
    ),
    "a protocol that is met later": (
        "@typing.runtime_checkable\nclass P(typing.Protocol):\n k: float\na = NS()",
        "return x[0] if isinstance(a, P) else x[1]",
        "setattr(a, 'k', 1) if i == 4 else 0",
    ),
    "typed containers": (
        "class C(typing.TypedDict):\n k: float\nclass N(typing.NamedTuple):\n a: float\n def g(s):\n"
        "  return s.a * k\nk = 1.0",
        "return N(C(k=x[0])['k']).g()",
        "globals().update(k=i + 2.0)",
    ),
    "a generic class": (
        "T = typing.TypeVar('T')\nclass B(typing.Generic[T]):\n def __init__(s, v):\n  s.v = np.array([v, k])\nk = 1.0",
        "return B[float](x[0]).v.prod()",
        "globals().update(k=i + 2.0)",
    ),
    "text that takes an effect to make": (
        "class A:\n n = 0\n def __str__(s):\n  s.n += 1\n  return str(s.n)\na = A()\nh = []",
        "h.append(f'{a}')\nreturn x[0]",
        "h, a.n",
    ),
    "text that grows": ("s = NS(t='')", "s.t = s.t + f'{x[0]:.1f},'\nreturn x[0]", "s.t"),
    "a history by step": ("d = {}\ns = NS(n=0)", "s.n += 1\nd[s.n] = x[0]\nreturn x[1]", "d"),
    "the end of a history": ("h = []", "h.append(x[0])\nreturn np.mean(h[-3:])", "h"),
    "a rounded number": ("h = []", "h.append(round(float(x.sum() / 7), 3))\nreturn x[0]", "h"),
    "the commonest": (
        "c = collections.Counter()",
        "c.update(['a', 'b'])\nreturn x[0] * c.most_common(1)[0][1] * c.total()",
        "dict(c)",
    ),
    "a method called by name": (
        "class A:\n n = 0\n def g(s):\n  s.n += 1\n  return s.n\na = A()",
        "return x[0] * operator.methodcaller('g')(a)",
        "a.n",
    ),
    "a coroutine": (
        "s = NS(k=1.0)\nasync def g(x):\n s.k += 1\n return x[0] * s.k",
        "c = g(x)\ntry:\n c.send(None)\nexcept StopIteration as e:\n return e.value",
        "s.k",
    ),
    "a checkpoint that is read": (
        "p = new_path()\ntracer.save(p, {'w': np.ones(3)})",
        "return tracer.load(p)['w'] @ x",
        "tracer.save(p, {'w': np.ones(3) * i})",
    ),
    "parameters in a registered class": (
        "@optree.dataclasses.dataclass(namespace='tracer')\nclass P:\n w: object\ns = NS(p=P(np.ones(3)))",
        "s.p.w = s.p.w - 0.01 * tracer.grad(lambda p: (p.w**2 * x).sum())(s.p).w; return s.p.w.sum()",
        "s.p.w",
    ),
}
NO_DERIVATIVE = {
    "a flushed file": (
        "p = new_path(); u = np.memmap(p, float, 'w+', shape=3)",
        "u[:] += x; u.flush(); return u[0]",
        "np.fromfile(p)",
    ),
    "a checkpoint that is written": (
        "p = new_path()",
        "tracer.save(p, {'w': x * 2})\nreturn x[0]",
        "tracer.load(p), os.remove(p)",
    ),
    "a solver with a closure": ("", "return scipy.optimize.brentq(lambda w: w**3 + x[0] * w - x[1], 0, 50)", "0"),
    "a parsed number": ("", "return float(f'{x[0]:.2f}') + x[1]", "0"),
    "a heap": ("h = []", "heapq.heappush(h, -float(x[0])); return h[0] * x[1]", "h"),
}
FALLING_BACK = {
    "an assigned shape": ("h = []", "h.append(1); y = x * 2; y.shape = 3, 1; return y[0, 0]", "h", "shape"),
    "a caught error": (
        "h = []",
        "h.append(x[0])\ntry:\n return np.linalg.cholesky(np.eye(2) * (4.5 - x[0])).sum()\n"
        "except ValueError:\n return -x[0]",
        "h",
        None,
    ),
    "state that a library changes after it was read": (
        "h = [0.0]",
        "k = h[0]; heapq.heappush(h, -float(x[0])); return k * h[0]",
        "h",
        "which it has read before",
    ),
    "a stored iterator": ("s = NS()", "s.rows = iter(x * 2); return next(s.rows)", "next(s.rows)", "cannot make"),
    "a refusal after an effect": (
        "t = io.StringIO()",
        "print(x[0], file=t); y = x * 2; y.shape = 3, 1; print(y[1], file=t); return y[0, 0]",
        "t.getvalue()",
        "shape",
    ),
    "a refusal after a caught error": (
        "h = []",
        "h.append(1)\ntry:\n np.linalg.cholesky(-np.eye(2) * x[0])\nexcept ValueError:\n pass\ny = x * 2\n"
        "y.shape = (3, 1)\nreturn y[0, 0]",
        "h",
        "shape",
    ),
    "a refusal in a with block": (
        "p = new_path()\nL = threading.Lock()",
        "with L, open(p, 'a') as h:\n h.write('a')\n y = x * 2\n y.shape = (3, 1)\n h.write('b')\nreturn x[0]",
        "os.path.getsize(p), L.locked()",
        "shape",
    ),
    "state that exec changes": (
        "s = NS(k=1.0)",
        "a = s.k\nexec('s.k+=1')\nreturn a * s.k * x[0]",
        "s.k",
        "calls `exec`",
    ),
    "a subclass that registers itself": (
        "reg = []\nclass B:\n def __init_subclass__(c):\n  reg.append(1)",
        "class C(B):\n pass\nreturn x[0]",
        "reg",
        "subclass of `B`",
    ),
    "a finaliser": ("s = NS(n=0)\nclass A:\n def __del__(o):\n  s.n += 1", "A()\nreturn x[0]", "s.n", "__del__"),
    "a copy with an effect": (
        "class A:\n def __deepcopy__(s, m):\n  h.append(1)\n  return s\na = A()\nh = []",
        "copy.deepcopy([a])\nreturn x[0]",
        "h",
        "changes `len(h)`",
    ),
    "traced keys that are stored": (
        "s = NS()",
        "s.d = {x[0]: 1}\ns.t = {x[1]}\ns.f = frozenset([x[2]])\nreturn 1.0",
        "[type(k).__name__ for c in (s.d, s.t, s.f) for k in c]",
        "a dict, a set or a cache",
    ),
}
# These tell the right story, but need a new trace for many of their calls.
RETRACED = {
    "the flags of an array": (
        "u = np.ones(3)",
        "u.flags.writeable = not u.flags.writeable\nreturn x[0]",
        "u.flags.writeable",
    ),
    "pieces of text": (
        "h = []",
        "t = f'{x[0]:.3f}'\nh.append((t[:3], len(t), t * 2, t.split('.'), t < '5', ', '.join([t, t])))\nreturn x[0]",
        "h",
    ),
    "a traced key that is read back": (
        "d = {0: 1.0}\ns = NS(n=0)",
        "s.n += 1\nd[s.n % 3] = x[0]\nreturn d[0] * len(d) * (2 in d or 3)",
        "d",
    ),
    "text that grows and is looked into": (
        "s = NS(t='')",
        "s.t += 'ab'\nreturn x[0] * len(s.t) * (2 if s.t.endswith('bab') else 1) * (s.t == 'abab' or 3)",
        "s.t",
    ),
    "state that a custom rule reads": (
        "s = NS(k=1.0)\n@tracer.custom_vjp\ndef g(v):\n return v * s.k\n"
        "g.defvjp(lambda v: (v * s.k, None), lambda r, c: (c * s.k,))",
        "return g(x).sum()",
        "setattr(s, 'k', i + 2.0 if i < 11 else s.k)",
    ),
}
MISTAKES = {
    "an operator that gives way": ("class A:\n def __add__(s, o):\n  return NotImplemented\na = A()", "return a + 1"),
    "a comparison that gives way": ("class A:\n def __lt__(s, o):\n  return NotImplemented\na = A()", "return a < 1"),
    "a store into a tuple": ("t = (1, 2)", "t[0] = 1"),
    "a missing global": ("", "global zz\ndel zz"),
    "a negative length": ("class A:\n def __len__(s):\n  return -1", "return len(A())"),
    "a constructor with a result": ("class A:\n def __init__(s):\n  return 1", "A()\nreturn x[0]"),
    "a truth that is no bool": ("class A:\n def __bool__(s):\n  return 1", "return x[0] if A() else x[1]"),
    "a missing field": ("@dataclasses.dataclass\nclass A:\n v: int", "return A()"),
}
CALLS = 12
BASE = np.linspace(0, 0.01, 50_000)


def story(row, transform, tmp_path):
    setup, body, between = row[:3]
    module = types.ModuleType("model")
    vars(module).update({x.__name__: x for x in NAMES}, np=np, pd=pd, tracer=tracer, NS=types.SimpleNamespace)
    vars(module)["new_path"] = lambda: tempfile.mkdtemp(dir=tmp_path) + "/file"
    source = f"{setup}\ndef f(x):\n{textwrap.indent(body, ' ')}\ndef between(i): return {between}\n"
    path = tmp_path / "model.py"
    path.write_text(source)
    exec(compile(source, str(path), "exec"), vars(module))
    f = transform(module.f)
    return [copy.deepcopy((f(np.arange(1.0, 4.0) + i), module.between(i))) for i in range(CALLS)], f


def assert_same_story(found, expected):
    (ours, structure), (theirs, plain_structure) = map(optree.tree_flatten, (found, expected))
    assert structure == plain_structure
    for a, b in zip(ours, theirs, strict=True):
        assert type(a) is type(b)
        assert a == b if isinstance(b, str) else np.allclose(a, b, rtol=1e-9, equal_nan=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", REPLAYED | NO_DERIVATIVE)
def test_it_is_replayed(name, tmp_path, compiled):
    row = (REPLAYED | NO_DERIVATIVE)[name]
    found, traced = story(row, tracer.function, tmp_path)
    assert_same_story(found, story(row, lambda f: f, tmp_path)[0])
    assert traced.explain().eager_calls == 0
    assert traced.explain().traces <= 4, traced.explain()


@pytest.mark.parametrize("name", REPLAYED | RETRACED)
def test_a_derivative_leaves_the_same_state(name, tmp_path):
    """The slope of each call is found by running the story again up to there, with that call's argument moved."""

    row = (REPLAYED | RETRACED)[name]

    def moved(step):
        def transform(f):
            calls = itertools.count()
            return lambda x: f(x + step * np.array([1.0, -2.0, 0.5]) * (next(calls) == CALLS - 1))

        return story(row, transform, tmp_path)[0][-1][0]

    expected, slope = story(row, lambda f: f, tmp_path)[0], (moved(1e-6) - moved(-1e-6)) / 2e-6
    for transform in (
        tracer.value_and_grad,
        lambda f: tracer.function(tracer.value_and_grad(f)),
        lambda f: tracer.value_and_grad(tracer.function(f)),
    ):
        found, _ = story(row, transform, tmp_path)
        assert_same_story([(float(y), seen) for (y, _), seen in found], [(float(y), seen) for y, seen in expected])
        assert found[-1][0][1] @ [1.0, -2.0, 0.5] == pytest.approx(slope, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("name", FALLING_BACK)
def test_what_cannot_be_replayed_runs_once_with_one_warning(name, tmp_path, compiled):
    row = FALLING_BACK[name]
    with warnings.catch_warnings(record=True, action="always") as caught:
        found, _ = story(row, tracer.function, tmp_path)
    assert_same_story(found, story(row, lambda f: f, tmp_path)[0])
    ours = [str(w.message) for w in caught if w.category is tracer.FallbackWarning]
    assert [row[3] in message and "model.py:" in message for message in ours] == [True] * bool(row[3])


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_raises_pythons_own_error(name, tmp_path):
    errors = []
    for transform in (lambda f: f, tracer.function, tracer.grad):
        with pytest.raises((TypeError, ValueError, NameError)) as caught:
            story((*MISTAKES[name], "0"), transform, tmp_path)
        errors.append(repr(caught.value))
    assert errors == errors[:1] * 3


def test_a_written_array_is_seen_in_a_long_list():
    arrays = [np.zeros(1) for _ in range(2000)]

    def f(x):
        arrays[5][:] = x
        return np.concatenate(arrays).sum()

    assert tracer.value_and_grad(f)(2.0) == (2, 1)


def test_an_interrupted_trace_leaves_its_with_blocks():
    def f(x):
        with lock:
            for _ in range(20):
                x = np.sin(x)

    lock, limit = threading.Lock(), tracer.config.max_graph_nodes
    tracer.config.max_graph_nodes = 10
    try:
        with pytest.raises(tracer.TracerError, match="has passed 10 ops"):
            tracer.function(f)(1.0)
    finally:
        tracer.config.max_graph_nodes = limit
    assert not lock.locked()


@pytest.mark.parametrize(
    "make",
    [lambda i: np.exp(BASE * i), lambda i: np.linspace(0, i, len(BASE)), lambda i: np.sin(np.ones(len(BASE)) + i)],
)
def test_large_constants_are_made_again(make, monkeypatch):
    def f(x):
        for i in range(80):
            x = x + make(i)
        return x

    monkeypatch.setattr(recording, "CONSTANT_BUDGET", 4 * BASE.nbytes)
    traced = tracer.function(f)
    tracemalloc.start()
    try:
        assert_same([traced(BASE), traced(BASE)], [f(BASE)] * 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert traced.explain().replays == 1
    assert peak < 25 * BASE.nbytes


@pytest.mark.parametrize("names", ["ab", "acdefb"])
def test_objects_met_between_draws_must_stay_apart(names, compiled):
    def f(x):
        for agent in agents:
            agent.k = agent.k + x * rng.random()
        for name in names:
            getattr(arrays, name)[:] += np.ones(2) * rng.random() + arrays.a.sum()

    stories, traced = [], tracer.function(f)
    for g in (f, traced):
        rng, agents = np.random.default_rng(0), [types.SimpleNamespace(k=0.0) for _ in names]
        arrays, first = types.SimpleNamespace(**{name: np.zeros(2) for name in names}), agents[0]
        for i in range(9):
            agents[-1] = first if i >= 4 else agents[-1]
            arrays.b = arrays.a[::-1] if i == 7 else arrays.b
            g(1.0)
        stories.append(([agent.k for agent in agents], vars(arrays)))
    assert_same(*stories)


def test_only_what_is_read_is_guarded():
    a, b = types.SimpleNamespace(scale=2.0), types.SimpleNamespace(scale="", table=[[i] for i in range(150_000)])
    traced = tracer.function(lambda x: x * a.scale + len(b.table) + b.table[7][0])
    for i in range(3):
        b.scale, b.table[8] = str(i), None
        assert traced(1.0) == 150_009
    assert traced.explain().traces == 1


def test_two_objects_that_become_one(compiled):
    def f(a, b, x):
        a.k = x
        return b.k + (a is b)

    traced, one, other = tracer.function(f), types.SimpleNamespace(k=0.0), types.SimpleNamespace(k=5.0)
    assert [traced(one, b, 1.0) for b in (other, one, other, one)] == [5, 2, 5, 2]
    same = tracer.function(lambda a, b: a * b + (a is b))
    x, y = np.ones(2), np.ones(2)
    assert [same(x, b)[0] for b in (y, x, y, x)] == [1, 2, 1, 2]


def test_changes_to_arguments_reach_the_caller(compiled):
    def f(params, log):
        params["w"] = params["w"] * 2
        params["layers"].append(params.pop("old"))
        params["old"] = log
        log.append(params["w"].sum())

    traced = tracer.function(f)
    for _ in range(3):
        ours, plain = (({"w": np.ones(2), "old": np.zeros(1), "layers": []}, []) for _ in range(2))
        old = ours[0]["old"]
        traced(*ours), f(*plain)
        assert_same(ours, plain)
        assert ours[0]["old"] is ours[1] and ours[0]["layers"][0] is old
    assert traced.explain().replays == 2


def test_effects_before_an_exception_happen_once(compiled):
    def f(x):
        seen.append(x)
        print(x, file=text)
        return np.linalg.cholesky(np.eye(2) * (2.5 - x)).sum()

    seen, text, traced = [], io.StringIO(), tracer.function(f)
    for x in (3.0, 0.0, 1.0, 4.0, 2.0):
        with pytest.raises(np.linalg.LinAlgError) if x > 2.5 else contextlib.nullcontext():
            traced(x)
    assert seen == [3, 0, 1, 4, 2] == list(map(float, text.getvalue().split()))


def test_an_interrupted_replay_leaves_its_with_blocks():
    def steps():
        yield from (1.0, 2.0)
        raise KeyboardInterrupt

    def f(x):
        with lock:
            return x * next(source)

    lock, source, traced = threading.Lock(), steps(), tracer.function(f)
    assert [traced(1.0), traced(1.0)] == [1, 2]
    with pytest.raises(KeyboardInterrupt):
        traced(1.0)
    assert not lock.locked()


@pytest.mark.parametrize(
    "draw",
    [
        lambda r, p: r.normal(p[0], p[1], 5),
        lambda r, p: r.normal(loc=p, size=(3, 2)),
        lambda r, p: r.uniform(p[0], p[1]),
        lambda r, p: r.exponential(p),
        lambda r, p: r.lognormal(p[0], sigma=p[1], size=4),
        lambda r, p: r.laplace(*p) + r.logistic(*p) + r.gumbel(*p) + r.rayleigh(p[1]),
        lambda r, p: r.gamma(2.5, p),
        lambda r, p: r.multivariate_normal(p, np.eye(2), 3),
        lambda r, p: r.permutation(p) * [1, 2] + r.choice(p, 2),
        lambda r, p: scipy.stats.t.rvs(3, p[0], p[1], size=4, random_state=r),
    ],
)
@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState])
def test_draws_carry_their_parameters(draw, generator):
    f, p = lambda p: np.sum(np.sin(draw(generator(1), p))), np.array([0.3, 0.8])
    step = tracer.function(tracer.value_and_grad(f))
    for both in (tracer.value_and_grad(f), step, step):
        assert_same(both(p), (f(p), numeric_gradient(f, p)), rtol=1e-6)
    assert step.explain().replays == 1


@pytest.mark.parametrize(
    "draw",
    [
        lambda r, x: r.choice(a=x),
        lambda r, x: r.choice(x, axis=1),
        lambda r, x: r.choice(x, (2, 2), True, None, -1),
        lambda r, x: r.permutation(x, 1),
    ],
)
def test_an_array_is_picked_from_along_its_axis(draw):
    f, x = lambda x: draw(np.random.default_rng(0), x), np.arange(6.0).reshape(2, 3)
    assert_same(tracer.jvp(f, (x,), (2 * x,)), (f(x), f(2 * x)))


def test_a_discrete_draw_is_refused_with_a_remedy_for_it():
    def score(p, hold=lambda p: p):
        return np.log(p[np.random.default_rng(0).choice(2, p=hold(p))])

    with pytest.raises(tracer.TracerError, match=r"(?s)Generator.choice.*log-probability"):
        tracer.grad(score)(p := np.array([0.2, 0.8]))
    assert_same(tracer.grad(score)(p, tracer.stop_gradient), np.array([0, 1.25]))


def test_a_level_of_logging_may_be_given_by_name(caplog):
    tracer.grad(lambda x: logging.getLogger().log(level=logging.ERROR, msg="once") or x)(1.0)
    assert caplog.messages == ["once"]


def test_draws_are_not_kept():
    def simulate(s):
        rng = np.random.default_rng(0)
        for _ in range(100):
            s = s * np.exp(0.01 * rng.standard_normal(len(s)))
        return s

    traced, start = tracer.function(simulate), np.ones(50_000)
    tracemalloc.start()
    try:
        assert_same([traced(start), traced(start)], [simulate(start)] * 2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 25 * start.nbytes


CACHES = [
    "if self.last is None or not np.array_equal(x, self.last):",
    "if self.last is None or (x != self.last).any():",
    "if self.last is None or not np.allclose(self.last, x):",
    "if self.last is None or np.abs(x - self.last).max() > 1e-12:",
    "if self.last is None or tuple(x) != tuple(self.last):",
]


@pytest.mark.parametrize("test", CACHES)
def test_a_remembered_answer_is_refused(test, tmp_path):
    source = f"""if True:
        import numpy as np
        class Model:
            last = None
            def energy(self, x):
                {test}
                    self.last, self.results = x.copy(), {{"energy": np.sum(x**2)}}
                return self.results["energy"]
    """
    model, x = module_from(source, tmp_path).Model(), np.array([2.0, 0.5])
    for slope in (tracer.grad(model.energy), tracer.function(tracer.grad(model.energy))):
        for k in (1, 2, 3):
            assert_same(slope(k * x), 2 * k * x)
        with pytest.raises(tracer.TracerError, match=r"equal to `self.last`, and `self.results`"):
            slope(3 * x)
    assert tracer.function(model.energy)(3 * x) == 38.25


def test_state_that_merely_equals_the_argument_is_no_cache():
    class Model:
        u, time = np.ones(2), 0.0

        def step(self, x):
            misfit = np.sum((x - self.u) ** 2) + (x[0] == 1) * x[1]
            self.time += 1.0
            self.u = self.u * 1.0
            return misfit * self.time

    assert_same(tracer.grad(Model().step)(np.ones(2)), np.array([0.0, 1.0]))


def test_the_warning_shows_the_users_line_as_well_as_the_packages(tmp_path):
    (tmp_path / "site-packages").mkdir()
    package = module_from("def f(x):\n    return eval('x')\n", tmp_path / "site-packages")
    with pytest.warns(tracer.FallbackWarning, match=r"(?s)calls `eval`.*test_state.py:\d+.*model.py:2"):
        tracer.function(lambda x: package.f(x))(1.0)


@pytest.mark.filterwarnings("ignore::tracer.FallbackWarning")
@pytest.mark.parametrize("is_outer", [True, False])
@pytest.mark.parametrize(
    ("start", "key"), [(pd.Series([0.0]), 0), (bytearray(1), 0), (scipy.sparse.lil_matrix((1, 1)), (0, 0))]
)
def test_a_librarys_object_that_is_read_and_changed(start, key, is_outer):
    def results(transform):
        outer = copy.deepcopy(start)

        @transform
        def f(x):
            counts, total = outer if is_outer else copy.deepcopy(start), 0.0
            for value in x:
                counts[key] += 1
                total += counts[key] * value
            return total

        return [f(np.ones(4)) for _ in range(3)]

    assert results(lambda f: tracer.function(f, engine="graph")) == results(lambda f: f)
