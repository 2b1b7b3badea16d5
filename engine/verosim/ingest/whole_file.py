"""Reads files that are one document each: plain text, Markdown and HTML."""

lazy from selectolax.lexbor import LexborHTMLParser

from verosim.ingest.options import ReadOptions
from verosim.ingest.split_stream import SplitStream
from verosim.schema.limits import MAX_DOCUMENT_BYTES, TOO_LARGE
from verosim.schema.records import Document, InvalidRecord, RawBatch

_HIDDEN_TAGS = ["script", "style", "template", "title"]
_BLOCK_SELECTOR = (
    "address,article,aside,blockquote,br,button,caption,center,dd,details,div,dl,dt,fieldset,figcaption,figure,footer,"
    "form,h1,h2,h3,h4,h5,h6,header,hr,img,label,legend,li,main,nav,ol,option,p,pre,section,summary,table,td,textarea,"
    "th,tr,ul"
)


def parse_html(markup: str) -> Document:
    """Return a page's title, if any, and its visible text."""
    try:
        data = markup.encode()
    except UnicodeEncodeError:
        # The parser would drop undecodable bytes. Keeping them causes the record to be rejected.
        return {"text": markup}

    tree = LexborHTMLParser(data)
    title = tree.css_first("title")
    fields = {} if title is None else {"title": " ".join(title.text().split())}
    tree.strip_tags(_HIDDEN_TAGS)
    for block in tree.css(_BLOCK_SELECTOR):
        block.insert_before("\n")
        block.insert_after("\n")
    lines = tree.body.text().splitlines() if tree.body else []
    return {**fields, "text": "\n".join(filter(None, (" ".join(line.split()) for line in lines)))}


def read_whole_file(stream: SplitStream, options: ReadOptions, format: str) -> RawBatch:
    data = bytearray()
    while len(data) <= MAX_DOCUMENT_BYTES and (block := stream.read(1 << 18)):
        data += block
    if len(data) > MAX_DOCUMENT_BYTES:
        return RawBatch(invalid_records=[InvalidRecord(1, TOO_LARGE, "")])
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        return RawBatch(invalid_records=[InvalidRecord.from_text(line, options.decode_error_message, bytes(data))])
    document = parse_html(text) if format == "html" else {"text": text}
    if stream.split.name:
        document = {"id": stream.split.name, **document}
    raw = RawBatch.from_documents([document], [1], [], "the file name is not valid Unicode")
    raw.id_field = "id"
    return raw
