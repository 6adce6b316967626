/* Wrong arguments are errors that name their cause, and change no output. */
#define _POSIX_C_SOURCE 200809L
#include <keepfed.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HOLDS(condition) holds((condition), __LINE__)
#define OK(call) HOLDS((call) == KF_OK)
#define FAILS(call, status, cause) HOLDS((call) == (status) && strstr(kf_error_message(), cause))
#define INVALID(call, cause) FAILS(call, KF_INVALID, cause)

static void holds(int condition, int line) {
    if (!condition) {
        fprintf(stderr, "line %d does not hold; last error: %s\n", line, kf_error_message());
        exit(1);
    }
}

static void structs_of_another_size(void) {
    struct { kf_ring_config known; uint64_t extra; } config = {{.size = sizeof config, .lanes = 1}, 0};
    struct { kf_ring_info known; uint64_t extra; } info = {{.size = sizeof info}, 7};
    kf_ring *ring = NULL;
    INVALID(kf_ring_create_unnamed(".", &config.known, &ring), "config->size");
    config.known.size = sizeof &config;
    INVALID(kf_ring_create_unnamed(".", &config.known, &ring), "config->size");
    HOLDS(!ring);
    config.known.size = sizeof config.known;
    OK(kf_ring_create_unnamed(".", &config.known, &ring));
    INVALID(kf_ring_get_info(ring, &info.known), "info->size");
    info.known.size = sizeof info.known - 8;
    INVALID(kf_ring_get_info(ring, &info.known), "info->size");
    HOLDS(info.known.lanes == 0);
    info.known.size = sizeof info.known;
    OK(kf_ring_get_info(ring, &info.known));
    HOLDS(info.known.size == sizeof info.known && info.known.lanes == 1 && info.extra == 7);
    kf_ring_free(ring);
}

static void ring(void) {
    kf_ring_config config = {.size = sizeof config, .lanes = 1, .lane_bytes = 65536};
    kf_lane_info lane = {.size = sizeof lane};
    kf_ring *ring, *other = NULL;
    kf_writer *writer;
    kf_reader *reader;
    kf_record records[4];
    size_t count = 77;
    void *place, *second;
    FAILS(kf_ring_open("absent", &other), KF_IO, "absent");
    OK(kf_ring_open_or_create("ring", &config, &ring));
    FAILS(kf_ring_create("ring", &config, &other), KF_IO, "ring");
    INVALID(kf_writer_open_lane(ring, 1, &writer), "lane");
    INVALID(kf_ring_get_lane(ring, SIZE_MAX, &lane), "lane");
    INVALID(kf_writer_open(ring, NULL), "writer is NULL");
    OK(kf_writer_open(ring, &writer));
    OK(kf_reader_open(ring, &reader));
    INVALID(kf_writer_write(writer, NULL, 1, 0), "data is NULL");
    INVALID(kf_writer_write(writer, "", SIZE_MAX, 0), "cannot have");
    INVALID(kf_writer_commit(writer, 0), "reserved");
    OK(kf_writer_reserve(writer, 8, 0, &place));
    INVALID(kf_writer_commit(writer, 9), "reserved");
    OK(kf_writer_write(writer, "first", 5, 0));
    INVALID(kf_writer_commit(writer, 8), "reserved");

    /* Damage comes after the records before it, and hides none of those after it. */
    OK(kf_writer_reserve(writer, 1, 0, &second));
    *(char *)second = 1;
    OK(kf_writer_commit(writer, 1));
    *(char *)second = 2;
    kf_bytes batch[] = {{"third", 5}, {NULL, 1}};
    INVALID(kf_writer_write_batch(writer, batch + 1, 1, 0, &count), "NULL");
    HOLDS(count == 77);
    OK(kf_writer_write_batch(writer, batch, 2, 0, &count));
    HOLDS(count == 1);
    INVALID(kf_reader_read(reader, records, 0, 0, &count), "capacity");
    OK(kf_reader_read(reader, records, 4, 0, &count));
    HOLDS(count == 1 && !memcmp(records[0].data, "first", 5));
    FAILS(kf_reader_read(reader, records, 4, 0, &count), KF_CORRUPT, "lane 0");
    OK(kf_reader_read(reader, records, 4, 0, &count));
    HOLDS(count == 1 && !memcmp(records[0].data, "third", 5));

    uint32_t tokens[2] = {0};
    float logs[2] = {0};
    kf_span span = {0, 1, 0};
    kf_trajectory episode = {.size = sizeof episode, .tokens = tokens, .log_probabilities = logs,
                             .length = 2, .spans = &span, .span_count = 1};
    INVALID(kf_trajectory_write(&episode, writer, 0), "spans");
    span.start = 1;
    INVALID(kf_trajectory_encode(&episode, records, 10, &count), "64 bytes");
    episode.reward = 1e300;
    INVALID(kf_trajectory_write(&episode, writer, 0), "reward");
    FAILS(kf_trajectory_decode(records[0].data, 5, &episode), KF_CORRUPT, "episode");
    HOLDS(episode.tokens == tokens && !other);
    kf_ring_free(ring);
    kf_writer_free(writer);
    kf_reader_free(reader);

    kf_replay_config window = {.size = sizeof window, .records = 1, .bytes = 1, .sampling = 3};
    kf_replay *replay;
    INVALID(kf_replay_new(&window, &replay), "sampling");
}

static void pack(void) {
    size_t bucket = 4;
    kf_pack_config config = {.size = sizeof config, .buckets = &bucket, .bucket_count = 1, .mix_buckets = 2};
    uint32_t lengths[] = {4, 3, 5}, data[4] = {0}, out[8] = {7, 7, 7, 7, 7, 7, 7, 7};
    kf_tokens episodes[] = {{data, 4}, {data, 2}};
    float values[8] = {0};
    kf_packer *packer;
    kf_layout *layout;
    INVALID(kf_packer_new(&config, &packer), "mix_buckets");
    config.mix_buckets = 0;
    OK(kf_packer_new(&config, &packer));
    OK(kf_layout_new(&layout));
    INVALID(kf_layout_write_segments(layout, 0, out, 4), "whole rows");
    INVALID(kf_packer_plan(packer, lengths, 3), "5");
    OK(kf_packer_plan(packer, lengths, 2));
    OK(kf_packer_arrange(packer, 0, layout));
    INVALID(kf_layout_write_tokens(layout, 0, episodes, 2, 0, out, 8), "episode 1 has 2");
    INVALID(kf_layout_write_tokens(layout, 0, episodes, 1, 0, out, 8), "episode 1 is not");
    episodes[1] = (kf_tokens){NULL, 3};
    INVALID(kf_layout_write_targets(layout, 0, episodes, 2, 0, out, 8), "NULL");
    INVALID(kf_layout_write_constants(layout, 0, values, 1, values, 8), "episode 1 is not");
    INVALID(kf_layout_write_segments(layout, SIZE_MAX, out, 8), "rows");
    INVALID(kf_layout_write_segments(layout, 1, out, 8), "rows");
    HOLDS(out[0] == 7 && out[7] == 7);
    kf_packer_free(packer);
    kf_layout_free(layout);
}

enum fault { NO_ACTION, TOO_HIGH, TWICE, NO_VALUE, FALSE_WIN, NONE };

static size_t legal(void *fault, const void *depth, uint32_t *actions) {
    enum fault now = *(const char *)depth ? *(enum fault *)fault : NONE;
    actions[0] = 0;
    actions[1] = now == TOO_HIGH ? 2 : now != TWICE;
    return now == NO_ACTION ? 0 : 2;
}

static void play(void *fault, void *depth, uint32_t action) {
    HOLDS(fault && action < 2);
    ++*(char *)depth;
}

static int32_t outcome(void *fault, const void *depth, float *value) {
    *value = *(enum fault *)fault == NO_VALUE ? NAN : 0;
    return *(const char *)depth == 4;
}

static int32_t winning(void *fault, const void *depth, uint32_t *action) {
    *action = 0;
    return depth && *(enum fault *)fault == FALSE_WIN;
}

static int32_t evaluate(void *tree, const void *const *states, size_t count, float *logits, float *values) {
    memset(logits, 0, 2 * count * sizeof *logits);
    memset(values, 0, count * sizeof *values);
    if (tree) INVALID(kf_tree_play(tree, 0), "being searched");
    return states && tree ? 5 : 0;
}

static void search(void) {
    enum fault fault;
    kf_game game = {.size = sizeof game, .actions = 2, .state_bytes = 1, .context = &fault,
                    .legal_actions = legal, .play = play, .outcome = outcome, .winning_action = winning};
    kf_tree_config config = {.size = sizeof config};
    kf_tree_info info = {.size = sizeof info};
    const char *causes[] = {"0 actions", "gave 2", "gave 0 twice", "NaN", "does not win"};
    float logits[] = {0, NAN}, value = 0;
    const void *states[2];
    uint32_t action;
    size_t count;
    kf_tree *tree;
    kf_batch *batch;
    for (fault = NO_ACTION; fault < NONE; fault++) {
        OK(kf_tree_new(&game, "", &config, &tree));
        INVALID(kf_tree_search(tree, 2, 100, evaluate, NULL), causes[fault]);
        INVALID(kf_tree_choose(tree, &action), causes[fault]);
        kf_tree_free(tree);
    }
    OK(kf_tree_new(&game, "", &config, &tree));
    FAILS(kf_tree_search(tree, 2, 100, evaluate, tree), KF_STOPPED, "returned 5");
    INVALID(kf_tree_play(tree, 2), "not legal");
    OK(kf_batch_new(tree, &batch));
    OK(kf_batch_select(batch, 100, states, 2, &count));
    INVALID(kf_batch_select(batch, 100, states, 2, &count), "complete or cancel");
    INVALID(kf_tree_play(tree, 0), "in flight");
    INVALID(kf_tree_search(tree, 2, 100, evaluate, NULL), "holds leaves");
    INVALID(kf_batch_complete(batch, logits, &value, 2), "1 leaves");
    FAILS(kf_batch_complete(batch, logits, &value, 1), KF_NOT_FINITE, "NaN");
    OK(kf_batch_select(batch, 100, states, 2, &count));
    kf_batch_free(batch);
    OK(kf_tree_get_info(tree, &info));
    HOLDS(info.in_flight == 0 && info.simulations == 0);
    OK(kf_tree_search(tree, 2, 10, evaluate, NULL));
    kf_tree_free(tree);
    config.c_puct = NAN;
    INVALID(kf_tree_new(&game, "", &config, &tree), "c_puct");
}

static void device(void) {
    kf_device_config config = {.size = sizeof config, .plugin = "/absent.so"};
    const char *text = "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }";
    float numbers[3] = {0};
    size_t first = 0, absent = 1000;
    kf_client *client;
    kf_executable *program;
    kf_buffer *three, *output = NULL;
    FAILS(kf_client_new(&config, &client), KF_DEVICE, "absent.so");
    config.plugin = NULL;
    config.options = "{\"cpu_device_count\": \"2\"}";
    INVALID(kf_client_new(&config, &client), "whole number");
    config.options = NULL;
    OK(kf_client_new(&config, &client));
    HOLDS(kf_executable_compile(client, "rubbish", &first, 1, &program) == KF_DEVICE);
    INVALID(kf_executable_compile(client, text, &absent, 1, &program), "1000");
    OK(kf_executable_compile(client, text, &first, 1, &program));
    INVALID(kf_buffer_upload(client, 0, 99, NULL, 0, numbers, 4, &three), "99");
    INVALID(kf_buffer_upload(client, 0, KF_F32, (int64_t[]){-3}, 1, numbers, 12, &three), "negative");
    INVALID(kf_buffer_upload(client, 0, KF_F32, (int64_t[]){4}, 1, numbers, 12, &three), "16 bytes");
    OK(kf_buffer_upload(client, 0, KF_F32, (int64_t[]){3}, 1, numbers, 12, &three));
    INVALID(kf_buffer_download(three, numbers, 8), "12 bytes");
    const kf_buffer *arguments[] = {three, NULL};
    INVALID(kf_executable_execute(program, arguments, 2, NULL, 0, &output, 1), "NULL");
    INVALID(kf_executable_execute(program, arguments, 1, NULL, 0, &output, 0), "1 outputs");
    HOLDS(kf_executable_execute(program, arguments, 1, NULL, 0, &output, 1) == KF_DEVICE);
    HOLDS(kf_executable_execute(program, NULL, 0, NULL, 0, &output, 1) == KF_DEVICE && !output);
    kf_buffer_free(three);
    kf_executable_free(program);
    kf_client_free(client);
}

static void training(void) {
    kf_learner_config config = {.size = sizeof config, .settings = "{\"sede\": 1}"};
    kf_actor *actor;
    INVALID(kf_actor_attach(&actor), "no briefing");
    INVALID(kf_learner_run(&config), "sede");
    config.settings = "{}";
    INVALID(kf_learner_run(&config), "actors.command");
    /* An actor that has gone raises no SIGPIPE here. */
    config.settings = "{\"task\": \"lookup\", \"actors\": {\"command\": [\"false\"]}}";
    signal(SIGCHLD, SIG_IGN);
    FAILS(kf_learner_run(&config), KF_TRAINING, "could not start");
    signal(SIGCHLD, SIG_DFL);
}

int main(void) {
    struct sigaction before[32] = {0}, after = {0};
    for (int signal = 1; signal < 32; signal++) sigaction(signal, NULL, &before[signal]);
    HOLDS(!*kf_error_message());
    structs_of_another_size();
    ring();
    pack();
    search();
    device();
    training();
    for (int signal = 1; signal < 32; signal++) {
        HOLDS(!sigaction(signal, NULL, &after) && after.sa_handler == before[signal].sa_handler);
    }
    return 0;
}
