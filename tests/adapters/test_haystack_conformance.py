"""Haystack's conformance suites for document stores."""

import pytest
from haystack import Document
from haystack.document_stores.errors import DuplicateDocumentError
from haystack.testing import document_store as suite
from haystack.testing import document_store_async as async_suite

from verosim.adapters.haystack import VerosimDocumentStore


class VerosimStoreMixin:
    @pytest.fixture
    def document_store(self, tmp_path):
        return VerosimDocumentStore(tmp_path)

    @staticmethod
    def assert_documents_are_equal(received, expected):
        """The protocol leaves the order to the store."""
        assert received == sorted(expected, key=lambda document: document.id)


class TestStore(
    VerosimStoreMixin,
    suite.DocumentStoreBaseExtendedTests,
    suite.CountDocumentsByFilterTest,
    suite.CountUniqueMetadataByFilterTest,
    suite.GetMetadataFieldsInfoTest,
    suite.GetMetadataFieldMinMaxTest,
    suite.GetMetadataFieldUniqueValuesTest,
):
    def test_write_documents(self, document_store):
        assert document_store.write_documents([Document(id="a")]) == 1
        with pytest.raises(DuplicateDocumentError):
            document_store.write_documents([Document(id="a")])


class TestAsyncStore(
    VerosimStoreMixin,
    async_suite.CountDocumentsAsyncTest,
    async_suite.CountDocumentsByFilterAsyncTest,
    async_suite.CountUniqueMetadataByFilterAsyncTest,
    async_suite.DeleteAllAsyncTest,
    async_suite.DeleteByFilterAsyncTest,
    async_suite.DeleteDocumentsAsyncTest,
    async_suite.FilterDocumentsAsyncTest,
    async_suite.GetMetadataFieldMinMaxAsyncTest,
    async_suite.GetMetadataFieldsInfoAsyncTest,
    async_suite.GetMetadataFieldUniqueValuesAsyncTest,
    async_suite.UpdateByFilterAsyncTest,
    async_suite.WriteDocumentsAsyncTest,
):
    async def test_write_documents_async(self, document_store):
        assert await document_store.write_documents_async([Document(id="a")]) == 1
        with pytest.raises(DuplicateDocumentError):
            await document_store.write_documents_async([Document(id="a")])
