"""Our conversions against pyarrow's own."""

from datetime import UTC

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from fleet.store.arrays import array, to_list
from fleet.store.schemas import TABLES, TIME
from fleet.text import plain

KINDS = sorted({field.type for table in TABLES.values() for field in table.schema}, key=str)
SIMPLE = {
    pa.string(): st.text(max_size=4),
    pa.bool_(): st.booleans(),
    pa.int32(): st.integers(-(2**31), 2**31 - 1),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float32(): st.floats(allow_nan=False),
    pa.float64(): st.floats(allow_nan=False),
    TIME: st.datetimes(timezones=st.just(UTC)),
}


def values_of(kind):
    if pa.types.is_list(kind):
        return st.none() | st.lists(values_of(kind.value_type), max_size=3)
    if pa.types.is_struct(kind):
        return st.none() | st.fixed_dictionaries(
            {}, optional={each.name: values_of(each.type) for each in kind}
        )
    return st.none() | SIMPLE[kind]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from(KINDS).flatmap(
        lambda kind: st.tuples(st.just(kind), st.lists(values_of(kind), max_size=10))
    )
)
def test_any_values_of_any_column_convert_as_pyarrow_converts_them(case):
    kind, values = case
    ours, theirs = array(values, kind), pa.array(values, kind)
    ours.validate(full=True)
    assert ours == theirs
    assert plain(to_list(ours[1:])) == plain(theirs[1:].to_pylist())
