import pytest

from enforcer.core.base.text import decode_lines, decode_text


@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]
)
def test_the_mark_chooses_the_encoding_and_is_dropped(mark, encoding):
    raw = f"{mark}é\r\n\ufeffb".encode(encoding)
    assert decode_text(raw) == "é\r\n\ufeffb"
    assert list(decode_lines(raw)) == ["é\n", "\ufeffb"]


@pytest.mark.parametrize("raw", ["é".encode("latin-1"), "é".encode("utf-16-le"), b"\xff\xfea", b"\xed\xa0\x80"])
def test_nothing_is_guessed(raw):
    with pytest.raises(UnicodeDecodeError):
        decode_text(raw)


def test_an_error_gives_its_offset_in_the_file():
    with pytest.raises(UnicodeDecodeError) as caught:
        decode_text(b"\xef\xbb\xbfa\n\xff")
    assert caught.value.start == 5


def test_a_bad_byte_spoils_only_its_own_line():
    assert list(decode_lines(b"a\xff\nb\n")) == ["a\ufffd\n", "b\n"]
