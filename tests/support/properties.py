"""Settings and strategies for property tests.

They are seeded. `SMARTINSTALL_TEST_EXAMPLES=20000 pytest -m hypothesis` runs them all as a fuzzer.
"""

import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

seeded = settings(
    max_examples=int(os.environ.get("SMARTINSTALL_TEST_EXAMPLES", "150")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def made_of(*pieces, max_size=14):
    """Noise: these pieces in any order, with stray characters among them."""
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=max_size).map("".join)


@st.composite
def damaged(draw, texts, noise):
    """One of `texts`, with some `noise` put into it. Unlike pure noise, it often gets past a parser's first checks."""
    text = draw(texts)
    place = draw(st.integers(0, len(text)))
    return text[:place] + draw(noise) + text[place:]


def given_noise(*strategies, checked):
    """`given`, for a property that returns False when its input was rejected and left nothing to check.

    The test fails unless the share of examples that were checked is at least `checked`.
    """

    def decorate(check):
        @pytest.mark.hypothesis
        def test():
            reached = []

            @seeded
            @given(st.tuples(*strategies))
            def run(arguments):
                reached.append(check(*arguments) is not False)

            run()
            print(f"{check.__name__}: checked {sum(reached)} of {len(reached)}")  # noqa: T201
            assert sum(reached) >= checked * len(reached)

        return test

    return decorate
