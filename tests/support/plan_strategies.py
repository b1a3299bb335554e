"""Hypothesis strategies that generate signal plans."""

from hypothesis import strategies as st
from plans import create_plan

CROSSING_LENGTHS_M = st.sampled_from([3, 6.4, 13, 22])


@st.composite
def realistic_plans(draw, min_crossing_count=0):
    """Greens in any combination, with or without yellow, all-red and red-amber phases between them."""
    vehicle_count, crossing_count = draw(st.integers(2, 6)), draw(st.integers(min_crossing_count, 3))
    states = st.tuples(
        st.text("rrrGGgs", min_size=vehicle_count, max_size=vehicle_count),
        st.text("rG", min_size=crossing_count, max_size=crossing_count),
    ).map("".join)
    green_states = draw(st.lists(states, min_size=2, max_size=6))
    phases = []
    for state, next_state in zip(green_states, green_states[1:] + green_states[:1], strict=True):
        yellow_state, all_red_state, red_amber_state = "", "", ""
        for link, (colour, next_colour) in enumerate(zip(state, next_state, strict=True)):
            is_vehicle_link, ends = link < vehicle_count, colour in "Gg" and next_colour in "rs"
            cleared_colour = "r" if ends else colour
            yellow_state += "y" if is_vehicle_link and ends else cleared_colour
            all_red_state += cleared_colour
            red_amber_state += "u" if is_vehicle_link and colour == "r" and next_colour in "Gg" else cleared_colour
        phases += [
            (draw(st.sampled_from([2, 4, 6.5, 12, 30, 70, 1000])), state),
            (draw(st.sampled_from([0, 2, 3, 3, 4.5])), yellow_state),
            (draw(st.sampled_from([0, 0, 1, 2, 8])), all_red_state),
            (draw(st.sampled_from([0, 0, 0, 1])), red_amber_state),
        ]
    shown_phases = [(duration_s, state) for duration_s, state in phases if duration_s]
    return create_plan(*shown_phases, crossing_count=crossing_count, crossing_length_m=draw(CROSSING_LENGTHS_M))


@st.composite
def arbitrary_plans(draw):
    """Any colour at any link in any phase."""
    link_count = draw(st.integers(2, 5))
    phases = st.tuples(st.integers(1, 40), st.text("rrrGGgysuoO", min_size=link_count, max_size=link_count))
    return create_plan(
        *draw(st.lists(phases, min_size=2, max_size=8)),
        crossing_count=draw(st.integers(0, 1)),
        crossing_length_m=draw(CROSSING_LENGTHS_M),
    )
