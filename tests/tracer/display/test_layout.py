import itertools

from hypothesis import given
from hypothesis import strategies as st

from tracer.display.layout import lay_out

BOXES = 20
ARROWS = st.sets(st.sampled_from(list(itertools.combinations(range(BOXES), 2))), max_size=45).map(sorted)


@given(ARROWS)
def test_boxes_keep_apart_and_arrows_go_down_between_them(arrows):
    centres, routes = lay_out(BOXES, arrows)
    assert sorted(centres) == list(range(BOXES))
    for (x, row), (other_x, other_row) in itertools.combinations(centres.values(), 2):
        assert row != other_row or abs(x - other_x) > 0.999
    assert sorted((route[0], route[-1]) for route in routes) == sorted((centres[a], centres[b]) for a, b in arrows)
    for route in routes:
        assert [row for _, row in route] == list(range(route[0][1], route[-1][1] + 1))
        for (x, row), (box_x, box_row) in itertools.product(route[1:-1], centres.values()):
            assert row != box_row or abs(x - box_x) > 0.5
