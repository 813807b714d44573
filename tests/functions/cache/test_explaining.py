import numpy as np

import tracer


def test_reads_the_same_in_a_terminal_and_a_notebook():
    @tracer.function(engine="graph")
    def f(x, label):
        return x + 1

    for label in ("a", "a", "<b>"):
        f(np.ones(2), label)
    explanation = f.explain()
    assert repr(explanation).splitlines() == [
        "f: engine graph",
        "  traces: 2, replays: 1, eager calls: 0",
        "  trace 1: first call",
        "  trace 2: `label` changed from 'a' to '<b>'",
    ]
    html = explanation._repr_html_()
    assert "<code>label</code> changed from &#x27;a&#x27; to &#x27;&lt;b&gt;&#x27;" in html
    assert "traces: 2, replays: 1" in html
