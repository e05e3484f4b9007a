import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * {@code Lagging RATE COST_MILLIS}: a job for an autoscaler to scale. RATE records arrive each second, and the vertex
 * "work" sleeps COST_MILLIS for each, so it needs a parallelism of RATE * COST_MILLIS / 1000 and hardly any CPU.
 */
public final class Lagging {
    private Lagging() {}

    public static void main(String[] arguments) throws Exception {
        if (arguments.length != 2) {
            throw new IllegalArgumentException("usage: Lagging RATE COST_MILLIS");
        }
        var backlog = new Backlog(Double.parseDouble(arguments[0]));
        long costMillis = Long.parseLong(arguments[1]);

        var environment = StreamExecutionEnvironment.getExecutionEnvironment();
        environment.fromSource(backlog, WatermarkStrategy.noWatermarks(), "backlog")
                .uid("backlog").setParallelism(1).setMaxParallelism(1)
                .keyBy(record -> record.f0, Types.LONG)
                .map(record -> {
                    Thread.sleep(costMillis);
                    return record.f0;
                }, Types.LONG).name("work").uid("work").setMaxParallelism(12);
        environment.execute();
    }
}
