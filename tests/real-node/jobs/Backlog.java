import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.api.connector.source.SourceSplit;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.core.io.InputStatus;
import org.apache.flink.core.io.SimpleVersionedSerializer;

/**
 * A source that reads an imagined queue, which has grown at a fixed rate since the job first started, and also grows
 * while the job is down. It has one split. The enumerator's state is that split until it is assigned, and then none.
 */
final class Backlog implements Source<Tuple2<Long, byte[]>, Backlog.Split, List<Backlog.Split>> {
    private static final long serialVersionUID = 1;
    /** A record fills a network buffer of the default size, so few are in flight and back-pressure comes at once. */
    private static final byte[] PADDING = new byte[32 * 1024];

    private final double rate;

    Backlog(double rate) {
        this.rate = rate;
    }

    record Split(long startMillis, long position) implements SourceSplit {
        @Override
        public String splitId() {
            return "queue";
        }
    }

    @Override
    public Boundedness getBoundedness() {
        return Boundedness.CONTINUOUS_UNBOUNDED;
    }

    @Override
    public SourceReader<Tuple2<Long, byte[]>, Split> createReader(SourceReaderContext context) {
        return new Reader(context);
    }

    @Override
    public SplitEnumerator<Split, List<Split>> createEnumerator(SplitEnumeratorContext<Split> context) {
        return new Enumerator(context, List.of(new Split(System.currentTimeMillis(), 0)));
    }

    @Override
    public SplitEnumerator<Split, List<Split>> restoreEnumerator(
            SplitEnumeratorContext<Split> context, List<Split> unassigned) {
        return new Enumerator(context, unassigned);
    }

    @Override
    public SimpleVersionedSerializer<Split> getSplitSerializer() {
        return new Codec<>() {
            @Override
            public byte[] serialize(Split split) {
                return ByteBuffer.allocate(16).putLong(split.startMillis()).putLong(split.position()).array();
            }

            @Override
            public Split deserialize(int version, byte[] bytes) {
                var buffer = ByteBuffer.wrap(bytes);
                return new Split(buffer.getLong(), buffer.getLong());
            }
        };
    }

    @Override
    public SimpleVersionedSerializer<List<Split>> getEnumeratorCheckpointSerializer() {
        return new Codec<>() {
            @Override
            public byte[] serialize(List<Split> splits) throws IOException {
                return splits.isEmpty() ? new byte[0] : getSplitSerializer().serialize(splits.get(0));
            }

            @Override
            public List<Split> deserialize(int version, byte[] bytes) throws IOException {
                return bytes.length == 0 ? List.of() : List.of(getSplitSerializer().deserialize(version, bytes));
            }
        };
    }

    private interface Codec<T> extends SimpleVersionedSerializer<T> {
        @Override
        default int getVersion() {
            return 1;
        }
    }

    private final class Reader implements SourceReader<Tuple2<Long, byte[]>, Split> {
        private final SourceReaderContext context;
        private volatile Split split;

        Reader(SourceReaderContext context) {
            this.context = context;
        }

        private long pending() {
            Split now = split;
            if (now == null) {
                return 0;
            }
            return (long) ((System.currentTimeMillis() - now.startMillis()) * rate / 1000) - now.position();
        }

        @Override
        public void start() {
            context.metricGroup().setPendingRecordsGauge(this::pending);
        }

        @Override
        public InputStatus pollNext(ReaderOutput<Tuple2<Long, byte[]>> output) {
            if (pending() <= 0) {
                return InputStatus.NOTHING_AVAILABLE;
            }
            context.metricGroup().getIOMetricGroup().getNumRecordsInCounter().inc();
            output.collect(Tuple2.of(split.position(), PADDING));
            split = new Split(split.startMillis(), split.position() + 1);
            return InputStatus.MORE_AVAILABLE;
        }

        @Override
        public CompletableFuture<Void> isAvailable() {
            return new CompletableFuture<Void>().completeOnTimeout(null, 50, TimeUnit.MILLISECONDS);
        }

        @Override
        public List<Split> snapshotState(long checkpoint) {
            return split == null ? List.of() : List.of(split);
        }

        @Override
        public void addSplits(List<Split> splits) {
            splits.forEach(added -> split = added);
        }

        @Override
        public void notifyNoMoreSplits() {}

        @Override
        public void close() {}
    }

    private static final class Enumerator implements SplitEnumerator<Split, List<Split>> {
        private final SplitEnumeratorContext<Split> context;
        private List<Split> unassigned;

        Enumerator(SplitEnumeratorContext<Split> context, List<Split> unassigned) {
            this.context = context;
            this.unassigned = unassigned;
        }

        @Override
        public void addReader(int subtask) {
            unassigned.forEach(split -> context.assignSplit(split, subtask));
            unassigned = List.of();
        }

        @Override
        public void addSplitsBack(List<Split> splits, int subtask) {
            if (!splits.isEmpty()) {
                unassigned = List.copyOf(splits);
            }
        }

        @Override
        public List<Split> snapshotState(long checkpoint) {
            return unassigned;
        }

        @Override
        public void start() {}

        @Override
        public void handleSplitRequest(int subtask, String host) {}

        @Override
        public void close() {}
    }
}
