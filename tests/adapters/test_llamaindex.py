from contextlib import suppress

import pytest
from llama_index.core.llms import MockLLM
from llama_index.core.retrievers import QueryFusionRetriever
from llama_index.core.schema import Document, ImageNode, IndexNode, MediaResource, Node, NodeRelationship, TextNode
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters
from llama_index.core.vector_stores.utils import build_metadata_filter_fn

import verosim
from verosim.adapters.llamaindex import VerosimRetriever

METADATA = {
    "a": {"year": 1990, "author": "Ada Byron", "tags": ["x", "y"]},
    "b": {"year": 2000, "author": "ada", "tags": ["y"]},
    "c": {"year": 2010, "author": "", "tags": []},
    "d": {},
}


@pytest.fixture(scope="module")
def index():
    nodes = [TextNode(id_=id, text=f"fox {id * 3}", metadata=metadata) for id, metadata in METADATA.items()]
    return VerosimRetriever.from_nodes(nodes).index


def get_matching_ids(index, filters):
    return {hit.node_id for hit in VerosimRetriever(index, 10, filters=filters).retrieve("fox")}


@pytest.mark.parametrize("condition", ["and", "or", "not"])
def test_retrieve_filters_equal_llamaindex(index, condition):
    comparisons = [
        *(("year", operator, 2000) for operator in ("==", "!=", ">", ">=", "<", "<=")),
        *(("year", operator, [1990, 2010]) for operator in ("in", "nin")),
        *(("tags", operator, ["x", "y"]) for operator in ("any", "all")),
        *((key, "is_empty", None) for key in ("tags", "author", "unknown")),
        *(
            (key, operator, "Ada")
            for key in ("author", "unknown")
            for operator in ("text_match", "text_match_insensitive", "!=")
        ),
        ("tags", "contains", "x"),
        ("author", ">", "B"),
    ]
    leaves = [MetadataFilter(key=key, operator=operator, value=value) for key, operator, value in comparisons]
    for children in ([], *([leaf] for leaf in leaves), *([leaves[3], leaf] for leaf in leaves)):
        filters = MetadataFilters(filters=children, condition=condition)
        assert get_matching_ids(index, filters) == set(
            filter(build_metadata_filter_fn(METADATA.get, filters), METADATA)
        ), children


def test_retrieve_filters_equal_llamaindex_on_mixed_types_unless_it_raises():
    scalars = [
        0,
        1,
        1.0,
        7,
        2.5,
        2**60,
        2.0**60,
        "7",
        "10",
        "x",
        "xy",
        "",
        "2024-05-01",
        "2024-05-01T12:00",
        "2024/5/1",
    ]
    values = [*scalars, None, True, False, "true", [], [""], [None], ["x"], ["x", "7"], [7], [["x"]], {}, {"x": 1}]
    metadata = {f"n{index}": {"v": value} for index, value in enumerate(values)} | {"missing": {}}
    index = VerosimRetriever.from_nodes(
        [TextNode(id_=id, text="fox", metadata=meta) for id, meta in metadata.items()]
    ).index
    lists = [[], ["x"], ["x", "7"], ["7", "x"], [7], [1, 2**60], [1.0]]
    comparisons = [
        *((operator, value) for operator in ("==", "!=") for value in (None, *scalars, *lists)),
        *((operator, value) for operator in (">", ">=", "<", "<=", "contains") for value in scalars),
        *((operator, value) for operator in ("in", "nin", "any", "all") for value in lists),
        *((operator, value) for operator in ("text_match", "text_match_insensitive") for value in ("X", "7", "")),
        ("is_empty", None),
    ]
    for operator, value in comparisons:
        filters = MetadataFilters(filters=[MetadataFilter(key="v", operator=operator, value=value)])
        expected = {}
        for id in metadata:
            with suppress(TypeError):
                expected[id] = build_metadata_filter_fn(metadata.get, filters)(id)
        hits = VerosimRetriever(index, 99, filters=filters, where={"id": list(expected)}).retrieve("fox")
        assert {hit.node_id for hit in hits} == set(filter(expected.get, expected)), (operator, value)


def test_numeric_range_over_text_follows_where(create_index):
    prices = {"a": "9", "b": "10.5", "c": "$11"}
    index = create_index([{"id": id, "text": "fox", "price": price, "n": {"x": 1}} for id, price in prices.items()])
    filters = MetadataFilters(filters=[MetadataFilter(key="price", operator=">", value=9)])
    with pytest.raises(verosim.QueryError, match=r"'\$11' in document 'c'"):
        get_matching_ids(index, filters)
    index.delete("c")
    assert get_matching_ids(index, filters) == {"b"}
    assert get_matching_ids(index, MetadataFilters(filters=[MetadataFilter(key="n.x", operator=">", value=0)])) == set()


def test_retrieve_accepts_nested_metadata_filters_and_rejects_a_dict(index):
    year_filter = MetadataFilters(
        filters=[MetadataFilter(key="year", value=year) for year in (1990, 2010)], condition="or"
    )
    tag_filter = MetadataFilter(key="tags", value="y", operator="contains")
    assert get_matching_ids(index, MetadataFilters(filters=[year_filter, tag_filter])) == {"a"}
    with pytest.raises(verosim.QueryError, match="MetadataFilters"):
        get_matching_ids(index, {"year": 1990})


def test_retrieve_round_trips_every_node_type():
    source = Document(text="fox source", id_="source", metadata={"file": "a.txt"}, excluded_llm_metadata_keys=["file"])
    related = {NodeRelationship.SOURCE: source.as_related_node_info()}
    nodes = [
        source,
        Document(id_="no text"),
        TextNode(id_="chunk", text="fox", start_char_idx=0, end_char_idx=3, relationships=related),
        TextNode(id_="empty", metadata_separator="; ", text_template="{content} {metadata_str}"),
        ImageNode(id_="image", text="a fox", image="aGVsbG8=", image_mimetype="image/png"),
        IndexNode(id_="pointer", text="foxes", index_id="elsewhere"),
        Node(id_="media", text_resource=MediaResource(text="fox", mimetype="text/plain")),
        Node(id_="blank", text_resource=MediaResource(text="")),
    ]
    docstore = SimpleDocumentStore()
    docstore.add_documents(nodes)
    retriever = VerosimRetriever.from_docstore(docstore, similarity_top_k=20, rank_all=True)
    nodes_by_id = {hit.node_id: hit.node for hit in retriever.retrieve("fox")}
    assert nodes_by_id == {node.node_id: node for node in nodes}
    assert [nodes_by_id[node.node_id].hash for node in nodes] == [node.hash for node in nodes]
    assert retriever.delete_ref_doc("source") == 2
    assert retriever.delete_nodes(["chunk", "image"]) == 1


def test_retrieve_returns_the_embedding_of_a_node():
    node = TextNode(id_="a", text="fox", embedding=[0.1, -2.0])
    assert [hit.node for hit in VerosimRetriever.from_nodes([node]).retrieve("fox")] == [node]


async def test_fusion_retriever_gives_a_single_hit_full_weight(index):
    retrievers = [VerosimRetriever(index), VerosimRetriever(index, model="bm25")]
    fusion = QueryFusionRetriever(retrievers, llm=MockLLM(), num_queries=1, mode="relative_score")
    assert [(hit.node_id, hit.score) for hit in await fusion.aretrieve("bbb")] == [("b", 1.0)]


def test_retrieve_resolves_an_index_node_to_its_object(index):
    index_node = IndexNode(text="fox dens", index_id="dens", obj=VerosimRetriever(index, 1))
    wrapper = IndexNode(text="wolves", index_id="wolf", obj=TextNode(id_="held", text="grey"))
    retriever = VerosimRetriever.from_nodes([index_node, wrapper])
    assert [hit.node_id for hit in retriever.retrieve("fox ccc")] == ["c"]
    assert [hit.node for hit in retriever.retrieve("wolves")] == [wrapper.obj]
    assert [hit.node_id for hit in VerosimRetriever(retriever.index, objects=[index_node]).retrieve("fox bbb")] == ["b"]
