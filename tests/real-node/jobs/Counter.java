import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.TreeMap;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.source.util.ratelimit.RateLimiterStrategy;
import org.apache.flink.connector.datagen.source.DataGeneratorSource;
import org.apache.flink.metrics.Gauge;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * A job that checks its own state. The source emits 0, 1, 2 and so on, and each record must equal the number of
 * those counted before it. So a restore that loses or repeats a record fails, and one from nothing prints count=0.
 */
public final class Counter extends RichMapFunction<Long, Long> {
    private static final long serialVersionUID = 1;
    private static final int RECORDS_A_SECOND = 5;

    private transient ValueState<Long> counted;
    private transient volatile long latest;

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

        var rate = RateLimiterStrategy.perSecond(RECORDS_A_SECOND);
        var numbers = new DataGeneratorSource<Long>(number -> number, Long.MAX_VALUE, rate, Types.LONG);
        environment.fromSource(numbers, WatermarkStrategy.noWatermarks(), "numbers").uid("numbers").setParallelism(1)
                .keyBy(number -> 0, Types.INT)
                .map(new Counter()).name("count").uid("count");
        environment.execute();
    }

    private static String base64(String text) {
        return Base64.getEncoder().encodeToString(text.getBytes(StandardCharsets.UTF_8));
    }

    @Override
    public void open(OpenContext context) {
        counted = getRuntimeContext().getState(new ValueStateDescriptor<>("counted", Types.LONG));
        getRuntimeContext().getMetricGroup().gauge("count", (Gauge<Long>) () -> latest);
    }

    @Override
    public Long map(Long record) throws Exception {
        long count = counted.value() == null ? 0 : counted.value();
        if (count != record) {
            throw new IllegalStateException("the state is " + count + " and the record " + record);
        }
        counted.update(count + 1);
        latest = count;
        System.out.println("count=" + count);
        return count;
    }
}
