import pytest
from hypothesis import given
from hypothesis import strategies as st
from unicode_rbnf import RbnfEngine

from workspacebench._util.markup import code_span, markdown_table, visible
from workspacebench.core.matching import Haystack, normalize
from workspacebench.core.number_words import stated_value
from workspacebench.core.numerals import chinese_numerals, chinese_value, english_numeral
from workspacebench.scorers.judging.material import Material


@pytest.mark.parametrize(
    ("text", "form"),
    [
        (" Iron", "iron"),
        ("_iron", "iron"),
        ("São-Paulo!", "sao paulo"),
        ("twenty three", "twenty-three"),
        ("he’d", "he'd"),
        ("STRASSE", "Straße"),
        ("是France吗", "France"),
        ("这是法国的", "法国"),
        ("서울특별시", "서울"),
        ("uses C++ daily", "C++"),
        ("<explanation>iron</explanation>", "iron"),
        ("84", "84"),
        (" ８４", "84"),
        ("- **84** is what it holds", "84"),
        ("12 * 7 = 84.", "84"),
        ("The Answer is 84", "84"),
        ("→ −51", "-51"),
        ("八十四", "84"),
        ("结果是两百", "200"),
        ("三个", "三"),
        ("十三，还是三", "三"),
        ("三点", "三"),
    ],
)
def test_stated(text, form):
    assert Haystack(text).states(form)


@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("environment", "iron"),
        ("irons", "iron"),
        ("золотая", "золота"),
        ("किताबें", "किताब"),
        ("がき", "かき"),
        ("한국", "하"),
        ("<think>", "think"),
        ("184", "84"),
        ("84.5", "84"),
        ("= 1,084", "84"),
        ("= 0.84", "84"),
        ("= 84,000", "84"),
        ("-84", "84"),
        ("84 + 3 = 87", "84"),
        ("page 84", "84"),
        ("5.1", "-51"),
        ("一百八十四", "84"),
        ("三角形", "3"),
        ("十三", "三"),
        ("三十", "三"),
        ("二十五", "二十"),
        ("三点五", "三"),
        ("三点五", "五"),
        ("负三", "三"),
    ],
)
def test_not_stated(text, form):
    assert not Haystack(text).states(form)


def test_a_leak_counts_as_a_numeral_or_a_word():
    assert Haystack("take twenty-three away").mentions("23")
    assert Haystack("take 23 away").mentions("23")
    assert not Haystack("take 230 away").mentions("23")


@pytest.mark.parametrize("quote", ["iron", "-51", "", " ", ".", "environment costs 5", "5.1 more"])
def test_a_quote_must_be_whole_words_of_one_entry(quote):
    assert not Material(["the environment costs 5.1", "more words"]).has_quote(quote)


def test_a_quote_may_come_from_the_summary_or_the_tokens():
    material = Material(["It is about\nthe Moon."], ["月球"])
    assert material.has_quote("about the moon")
    assert material.has_quote("月球")


@given(st.integers(-999, 999), st.integers(-999, 999), st.sampled_from(["{} is it", "it is {}", "so ({}) now"]))
def test_a_quote_that_holds_a_number_is_found_only_with_its_sign(written, quoted, wording):
    assert Material([wording.format(written)]).has_quote(wording.format(quoted)) == (written == quoted)


@given(st.integers(-120, 120), st.integers(-120, 120), st.sampled_from(["en", "de", "fr", "es", "ru", "tr"]))
def test_a_number_in_words_states_only_itself(written, wanted, language):
    text = normalize(f"= {RbnfEngine.for_language(language).format_number(written).text}.")
    assert stated_value(text, float(written)) == written
    assert language != "en" or wanted == written or stated_value(text, float(wanted)) is None


words = st.text("abcdéñжз", min_size=1, max_size=8)


@given(words, words, words)
def test_a_word_is_found_between_spaces_and_never_inside_another(before, word, after):
    assert Haystack(f"{before} {word.upper()}, {after}").has(word)
    assert not Haystack(f"{before}{word}{after}").has(word)


@given(st.text(max_size=30), st.text(max_size=6))
def test_any_text_can_be_searched_and_the_quick_test_never_hides_a_match(text, form):
    assert Haystack(text).may_state(form) or not Haystack(text).states(form)
    assert normalize(normalize(text)) == normalize(text)


@given(st.integers(-9999, 9999), st.integers(-9999, 9999))
def test_a_number_matches_only_itself(written, wanted):
    assert Haystack(f"result: {written}").states(str(wanted)) == (written == wanted)


@given(st.integers(0, 120), st.integers(0, 120))
def test_a_chinese_numeral_matches_only_itself(written, wanted):
    assert Haystack(f"有{chinese_numerals(written)[0]}个").has(chinese_numerals(wanted)[0]) == (written == wanted)


def test_numerals():
    assert [english_numeral(each) for each in (0, 13, 40, 305)] == ["zero", "thirteen", "forty", "three hundred five"]
    assert [
        chinese_numerals(each)[0] for each in (0, 10, 14, 110, 1005, 9090)
    ] == "零 十 十四 一百一十 一千零五 九千零九十".split()
    assert chinese_value("负五十一") == -51


def test_readouts_stay_text_in_markdown_and_terminals():
    assert code_span("a`b") == "`` a`b ``"
    assert code_span("\n") == r"`\n`"
    assert visible("\x1b[31m三") == r"\x1b[31m三"
    assert markdown_table(["h"], [["a|b"]]).endswith(r"| a\|b |")
