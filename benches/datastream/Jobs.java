import java.io.Serializable;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.streaming.api.functions.source.legacy.RichParallelSourceFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.util.Collector;

/**
 * The jobs of main.rs, on Flink, with heap state and object reuse. It takes the same arguments and prints the same line.
 * A shorter run comes first, so that the timed one has its classes loaded and compiled.
 */
public class Jobs {
    static final long WORDS = 10_000, WORDS_PER_LINE = 10, LINES = 4_096;
    static final long USERS = 10_000, EVENTS_PER_MILLISECOND = 100, TIMEOUT = 1_000;
    static final Duration WINDOW = Duration.ofSeconds(10);
    static final AtomicLong RESULTS = new AtomicLong(), CHECKSUM = new AtomicLong();
    static final String[] TEXT = LongStream.range(0, LINES).mapToObj(Jobs::line).toArray(String[]::new);

    static long mix(long number) {
        long mixed = number * 0x9e3779b97f4a7c15L;
        return ((mixed ^ mixed >>> 32) * 0xd6e8feb86659fd93L) >>> 33;
    }

    static String line(long line) {
        return LongStream.range(0, WORDS_PER_LINE)
                .mapToObj(at -> "word" + mix(line * WORDS_PER_LINE + at) % WORDS)
                .collect(Collectors.joining(" "));
    }

    public static class Event {
        public long user, amount, time;

        static Event of(long number) {
            Event event = new Event();
            event.user = mix(number) % USERS;
            event.amount = number % 100;
            event.time = number / EVENTS_PER_MILLISECOND;
            return event;
        }
    }

    public static class Visit {
        public long amount, deadline;
    }

    interface Make<T> extends Serializable {
        T make(long number);
    }

    interface Value<T> extends Serializable {
        long of(T record);
    }

    static class Generator<T> extends RichParallelSourceFunction<T> {
        final long count;
        final Make<T> make;

        Generator(long count, Make<T> make) {
            this.count = count;
            this.make = make;
        }

        @Override
        public void run(SourceContext<T> context) {
            var task = getRuntimeContext().getTaskInfo();
            int step = task.getNumberOfParallelSubtasks();
            for (long number = task.getIndexOfThisSubtask(); number < count; number += step) {
                context.collect(make.make(number));
            }
        }

        @Override
        public void cancel() {}
    }

    static class Total implements AggregateFunction<Event, long[], Long> {
        @Override
        public long[] createAccumulator() {
            return new long[2];
        }

        @Override
        public long[] add(Event event, long[] total) {
            total[0] += 1;
            total[1] += event.amount;
            return total;
        }

        @Override
        public long[] merge(long[] a, long[] b) {
            return new long[] {a[0] + b[0], a[1] + b[1]};
        }

        @Override
        public Long getResult(long[] total) {
            return total[0] * total[1];
        }
    }

    static class Visits extends KeyedProcessFunction<Long, Event, Long> {
        transient ValueState<Visit> state;

        @Override
        public void open(OpenContext context) {
            state = getRuntimeContext().getState(new ValueStateDescriptor<>("visit", Visit.class));
        }

        @Override
        public void processElement(Event event, Context context, Collector<Long> out) throws Exception {
            Visit visit = state.value();
            if (visit == null) {
                visit = new Visit();
            }
            long earlier = visit.deadline;
            visit.amount += event.amount;
            visit.deadline = Math.max(earlier, event.time + TIMEOUT);
            state.update(visit);
            if (visit.deadline != earlier) {
                context.timerService().deleteEventTimeTimer(earlier);
                context.timerService().registerEventTimeTimer(visit.deadline);
            }
        }

        @Override
        public void onTimer(long time, OnTimerContext context, Collector<Long> out) throws Exception {
            out.collect(state.value().amount);
            state.clear();
        }
    }

    static class Tally<T> implements Sink<T>, SinkWriter<T> {
        final Value<T> value;
        long results, checksum;

        Tally(Value<T> value) {
            this.value = value;
        }

        @Override
        public SinkWriter<T> createWriter(WriterInitContext context) {
            return new Tally<>(value);
        }

        @Override
        public void write(T record, Context context) {
            results += 1;
            checksum += value.of(record);
        }

        @Override
        public void flush(boolean endOfInput) {}

        @Override
        public void close() {
            RESULTS.addAndGet(results);
            CHECKSUM.addAndGet(checksum);
        }
    }

    static KeyedStream<Event, Long> events(StreamExecutionEnvironment env, long count) {
        return env.addSource(new Generator<>(count, Event::of), Types.POJO(Event.class))
                .assignTimestampsAndWatermarks(
                        WatermarkStrategy.<Event>forMonotonousTimestamps().withTimestampAssigner((event, ignored) -> event.time))
                .keyBy(event -> event.user, Types.LONG);
    }

    static DataStream<Tuple2<String, Long>> wordCounts(StreamExecutionEnvironment env, long count) {
        return env.addSource(new Generator<>(count / WORDS_PER_LINE, number -> TEXT[(int) (number % LINES)]), Types.STRING)
                .<Tuple2<String, Long>>flatMap(
                        (line, out) -> {
                            for (String word : line.split(" ")) {
                                out.collect(Tuple2.of(word, 1L));
                            }
                        },
                        Types.TUPLE(Types.STRING, Types.LONG))
                .keyBy(pair -> pair.f0, Types.STRING)
                .sum(1);
    }

    /** Returns the job's own seconds, without the start of its cluster. */
    static double run(String job, long count, int parallelism) throws Exception {
        var env = StreamExecutionEnvironment.createLocalEnvironment(parallelism);
        env.getConfig().enableObjectReuse();
        switch (job) {
            case "words" -> wordCounts(env, count).sinkTo(new Tally<>(pair -> pair.f1));
            case "window" -> events(env, count)
                    .window(TumblingEventTimeWindows.of(WINDOW))
                    .aggregate(new Total())
                    .sinkTo(new Tally<>(total -> total));
            case "timers" -> events(env, count).process(new Visits()).sinkTo(new Tally<>(amount -> amount));
            default -> throw new IllegalArgumentException("there is no job " + job);
        }
        RESULTS.set(0);
        CHECKSUM.set(0);
        return env.execute(job).getNetRuntime() / 1000.0;
    }

    public static void main(String[] args) throws Exception {
        long count = Long.parseLong(args[1]);
        int parallelism = Integer.parseInt(args[2]);
        run(args[0], count / 5, parallelism);
        System.out.println(run(args[0], count, parallelism) + " " + RESULTS + " " + CHECKSUM);
    }
}
