import pytest

from hf_ltl.options import format_option, use_flag_names


@pytest.mark.parametrize(
    ("arguments", "flag", "expected_keyword", "expected_flag"),
    [
        (["date_format"], None, "date_format", "--date-format"),
        (["date_format", "%d/%m/%Y %H"], None, "date_format='%d/%m/%Y %H'", "--date-format '%d/%m/%Y %H'"),
        (["overwrite", True], None, "overwrite=True", "--overwrite"),
        (["private", False], "--public", "private=False", "--public"),
    ],
)
def test_an_option_is_spelt_as_its_caller_types_it(arguments, flag, expected_keyword, expected_flag):
    with use_flag_names():
        assert format_option(*arguments, flag=flag) == expected_flag
    assert format_option(*arguments, flag=flag) == expected_keyword
