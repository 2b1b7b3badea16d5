import com.fasterxml.jackson.databind.*;
import io.anserini.search.SimpleSearcher;
import io.anserini.search.query.SdmQueryGenerator;
import java.io.*;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.util.*;
import org.apache.lucene.analysis.*;
import org.apache.lucene.analysis.en.EnglishAnalyzer;
import org.apache.lucene.analysis.tokenattributes.CharTermAttribute;
import org.apache.lucene.document.*;
import org.apache.lucene.index.*;
import org.apache.lucene.search.*;
import org.apache.lucene.search.similarities.*;
import org.apache.lucene.store.*;
import org.apache.lucene.util.BytesRef;

/** Lucene's fastest configuration, for lucene.py: one segment, a warm JVM, and no call to Python within a pass. */
public class LucenePeer {
  static final Analyzer ANALYZER = new EnglishAnalyzer();

  interface Engine {
    int countHits(String text, int k) throws Exception;
  }

  public static void main(String[] args) throws Exception {
    if (args[0].equals("index")) buildIndex(Path.of(args[1]), Path.of(args[2]), args[3], Integer.parseInt(args[4]));
    else serveRequests(args[1].equals("bm25"), args.length > 2 ? args[2] : null);
  }

  static void buildIndex(Path corpus, Path directory, String layout, int threadCount) throws Exception {
    FieldType type = new FieldType();
    type.setIndexOptions(
        layout.equals("lean") ? IndexOptions.DOCS_AND_FREQS : IndexOptions.DOCS_AND_FREQS_AND_POSITIONS);
    type.setStored(layout.equals("full"));
    type.setStoreTermVectors(layout.equals("vectors"));
    ObjectMapper json = new ObjectMapper();
    IndexWriterConfig config = new IndexWriterConfig(ANALYZER).setRAMBufferSizeMB(1024);
    try (var writer = new IndexWriter(FSDirectory.open(directory), config);
        var lines = Files.newBufferedReader(corpus)) {
      List<Thread> workers = new ArrayList<>();
      for (int i = 0; i < threadCount; i++)
        workers.add(Thread.ofPlatform().start(() -> {
          try {
            for (String line; (line = lines.readLine()) != null; )
              writer.addDocument(createDocument(json.readTree(line), type));
          } catch (Exception error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
          }
        }));
      for (Thread worker : workers) worker.join();
      writer.forceMerge(1);
    }
  }

  static Document createDocument(JsonNode record, FieldType type) {
    Document document = new Document();
    String id = record.get("id").asText();
    document.add(new StringField("id", id, Field.Store.YES));
    document.add(new Field("contents", record.get("contents").asText(), type));
    // Anserini breaks ties by this column.
    if (type.storeTermVectors()) document.add(new BinaryDocValuesField("id", new BytesRef(id)));
    return document;
  }

  /** Responds to each line with a hit count. A line is "run", or the fields "set", directory, k and the queries. */
  static void serveRequests(boolean isBm25, String expansion) throws Exception {
    PrintStream responses = System.out;
    System.setOut(System.err);
    BufferedReader lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    Map<String, Engine> engines = new HashMap<>();
    String[] batch = null;
    for (String line; (line = lines.readLine()) != null; ) {
      long hitCount = 0;
      if (line.equals("run")) {
        Engine engine = engines.get(batch[1]);
        int k = Integer.parseInt(batch[2]);
        for (int i = 3; i < batch.length; i++) hitCount += engine.countHits(batch[i], k);
      } else {
        batch = line.split("\t", -1);
        if (!engines.containsKey(batch[1]))
          engines.put(batch[1], expansion == null
              ? createLuceneEngine(batch[1], isBm25)
              : createAnseriniEngine(batch[1], isBm25, expansion));
      }
      responses.println(hitCount);
      responses.flush();
    }
  }

  static Engine createLuceneEngine(String directory, boolean isBm25) throws Exception {
    IndexSearcher searcher = new IndexSearcher(DirectoryReader.open(FSDirectory.open(Path.of(directory))));
    searcher.setSimilarity(isBm25 ? new BM25Similarity(0.9f, 0.4f) : new LMDirichletSimilarity(1000));
    return (text, k) -> searcher.search(createDisjunction(text), new TopScoreDocCollectorManager(k, k)).scoreDocs.length;
  }

  static Engine createAnseriniEngine(String directory, boolean isBm25, String expansion) throws Exception {
    SimpleSearcher searcher = new SimpleSearcher(directory);
    if (isBm25) searcher.set_bm25(0.9f, 0.4f);
    else searcher.set_qld(1000);
    if (expansion.equals("sdm")) {
      SdmQueryGenerator generator = new SdmQueryGenerator(0.85f, 0.1f, 0.05f);
      return (text, k) -> searcher.search(generator, text, k).length;
    }
    searcher.set_rm3(10, 10, 0.5f);
    return (text, k) -> searcher.search(text, k).length;
  }

  static Query createDisjunction(String text) throws Exception {
    BooleanQuery.Builder query = new BooleanQuery.Builder();
    try (TokenStream tokens = ANALYZER.tokenStream("contents", text)) {
      CharTermAttribute term = tokens.addAttribute(CharTermAttribute.class);
      tokens.reset();
      while (tokens.incrementToken())
        query.add(new TermQuery(new Term("contents", new BytesRef(term))), BooleanClause.Occur.SHOULD);
      tokens.end();
    }
    return query.build();
  }
}
