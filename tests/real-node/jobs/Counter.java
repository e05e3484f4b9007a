import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Base64;
import java.util.List;
import java.util.TreeMap;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.source.util.ratelimit.RateLimiterStrategy;
import org.apache.flink.configuration.ExternalizedCheckpointRetention;
import org.apache.flink.connector.datagen.source.DataGeneratorSource;
import org.apache.flink.metrics.Gauge;
import org.apache.flink.runtime.execution.SuppressRestartsException;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * A job that checks its own state. The source emits 0, 1, 2 and so on, and each record must equal the number of
 * those counted before it. So a restore that loses or repeats a record fails, and one from nothing prints count=0.
 *
 * <p>With {@code --name NAME} it also appends each count, and "start" at each start, to /data/NAME.counts, and fails
 * for good while /data/NAME.fail exists. With {@code --records N} it finishes after that many. With
 * {@code --delete-on-cancellation} it overrides the configured retention of checkpoints.
 */
public final class Counter extends RichMapFunction<Long, Long> {
    private static final long serialVersionUID = 1;
    private static final int RECORDS_A_SECOND = 5;

    private final String name;
    private transient ValueState<Long> counted;
    private transient volatile long latest;

    private Counter(String name) {
        this.name = name;
    }

    public static void main(String[] arguments) throws Exception {
        var environment = StreamExecutionEnvironment.getExecutionEnvironment();
        for (String argument : arguments) {
            System.out.println("arg=" + base64(argument));
        }
        new TreeMap<>(environment.getConfiguration().toMap()).forEach((key, value) -> {
            if (key.startsWith("test.")) {
                System.out.println("conf=" + key + "=" + base64(value));
            }
        });

        var options = List.of(arguments);
        if (options.contains("--delete-on-cancellation")) {
            environment.getCheckpointConfig()
                    .setExternalizedCheckpointRetention(ExternalizedCheckpointRetention.DELETE_ON_CANCELLATION);
        }
        String name = value(options, "--name");
        String records = value(options, "--records");
        long limit = records == null ? Long.MAX_VALUE : Long.parseLong(records);

        var rate = RateLimiterStrategy.perSecond(RECORDS_A_SECOND);
        var numbers = new DataGeneratorSource<Long>(number -> number, limit, rate, Types.LONG);
        environment.fromSource(numbers, WatermarkStrategy.noWatermarks(), "numbers").uid("numbers").setParallelism(1)
                .keyBy(number -> 0, Types.INT)
                .map(new Counter(name)).name("count").uid("count");
        // As most jobs do, a named one ignores pipeline.name.
        if (name == null) {
            environment.execute();
        } else {
            environment.execute("counter " + name);
        }
    }

    private static String value(List<String> options, String option) {
        return options.contains(option) ? options.get(options.indexOf(option) + 1) : null;
    }

    private void append(Object line) throws IOException {
        if (name != null) {
            var file = Path.of("/data", name + ".counts");
            Files.writeString(file, line + "\n", StandardOpenOption.CREATE, StandardOpenOption.APPEND);
        }
    }

    private static String base64(String text) {
        return Base64.getEncoder().encodeToString(text.getBytes(StandardCharsets.UTF_8));
    }

    @Override
    public void open(OpenContext context) throws IOException {
        append("start");
        counted = getRuntimeContext().getState(new ValueStateDescriptor<>("counted", Types.LONG));
        getRuntimeContext().getMetricGroup().gauge("count", (Gauge<Long>) () -> latest);
    }

    @Override
    public Long map(Long record) throws Exception {
        if (name != null && Files.exists(Path.of("/data", name + ".fail"))) {
            throw new SuppressRestartsException(new IllegalStateException("it was told to fail"));
        }
        long count = counted.value() == null ? 0 : counted.value();
        if (count != record) {
            throw new IllegalStateException("the state is " + count + " and the record " + record);
        }
        counted.update(count + 1);
        latest = count;
        System.out.println("count=" + count);
        append(count);
        return count;
    }
}
