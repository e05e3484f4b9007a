import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.kubernetes.shaded.io.fabric8.kubernetes.client.utils.KubernetesSerialization;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Loads most of the classes that a cluster does, so that the image can hold them parsed and verified. */
public final class Warmup {
    private Warmup() {}

    public static void main(String[] arguments) throws Exception {
        var serialization = new KubernetesSerialization();
        Object pod = serialization.unmarshal("apiVersion: v1\nkind: Pod\nspec: {containers: [{name: main}]}");
        serialization.asJson(pod);

        var configuration = new Configuration();
        for (String key : new String[] {"rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host"}) {
            configuration.setString(key, "127.0.0.1");
        }
        var environment = StreamExecutionEnvironment.createLocalEnvironment(1, configuration);
        environment.enableCheckpointing(100);
        environment.fromSequence(0, 9).keyBy(number -> number, Types.LONG).reduce(Long::sum).print();
        environment.execute();
        System.exit(0);
    }
}
