/* Every object, used from C. Users' programs must keep compiling, so add calls and change none. */
#include <keepfed.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HOLDS(condition) holds((condition), __LINE__)
#define OK(call) HOLDS((call) == KF_OK)

static void holds(int condition, int line) {
    if (!condition) {
        fprintf(stderr, "line %d does not hold; last error: %s\n", line, kf_error_message());
        exit(1);
    }
}

static void ring(void) {
    kf_ring_config config = {.size = sizeof config, .lanes = 2, .lane_bytes = 4096};
    kf_ring_info info = {.size = sizeof info};
    kf_lane_info lane = {.size = sizeof lane};
    kf_writer_info progress = {.size = sizeof progress};
    kf_ring *made, *opened;
    kf_writer *writer, *second;
    kf_reader *reader;
    OK(kf_ring_create_unnamed(".", &config, &made));
    OK(kf_ring_get_info(made, &info));
    HOLDS(info.lanes == 2 && info.max_record_bytes == info.lane_bytes - 16 && !info.reader_alive);
    OK(kf_ring_open(info.path, &opened));
    OK(kf_writer_open_lane(opened, 1, &writer));
    HOLDS(kf_writer_open_lane(made, 1, &second) == KF_TAKEN);
    OK(kf_reader_open(made, &reader));
    kf_ring_free(opened);

    kf_record records[8];
    kf_bytes batch[] = {{"two", 3}, {NULL, 0}};
    size_t count;
    void *place;
    HOLDS(kf_reader_read(reader, records, 8, 1000, &count) == KF_EMPTY);
    OK(kf_writer_write(writer, "one", 3, 0));
    OK(kf_writer_write_batch(writer, batch, 2, 0, &count));
    HOLDS(count == 2);
    OK(kf_writer_reserve(writer, 100, KF_FOREVER, &place));
    memcpy(place, "four", 4);
    OK(kf_writer_commit(writer, 4));
    HOLDS(kf_writer_reserve(writer, info.max_record_bytes, 0, &place) == KF_FULL);
    HOLDS(kf_writer_reserve(writer, info.lane_bytes, 0, &place) == KF_TOO_LARGE);

    uint32_t tokens[] = {5, 6, 7};
    float logs[] = {0, -0.5f, -1};
    kf_span span = {1, 2, 9};
    kf_trajectory sent = {.size = sizeof sent, .group = 4, .member = 3, .reward = 0.5,
                          .tokens = tokens, .log_probabilities = logs, .length = 3,
                          .spans = &span, .span_count = 1};
    kf_trajectory got = {.size = sizeof got};
    OK(kf_trajectory_write(&sent, writer, 0));

    OK(kf_reader_read(reader, records, 8, KF_FOREVER, &count));
    HOLDS(count == 5 && records[0].lane == 1 && records[2].length == 0);
    HOLDS(!memcmp(records[1].data, "two", 3) && records[3].length == 4);
    HOLDS(!memcmp(records[3].data, "four", 4) && records[1].position > records[0].position);
    OK(kf_trajectory_decode(records[4].data, records[4].length, &got));
    HOLDS(got.group == 4 && got.member == 3 && got.reward == 0.5 && !got.unscored);
    HOLDS(got.length == 3 && got.tokens[2] == 7 && got.log_probabilities[1] == -0.5f);
    HOLDS(got.span_count == 1 && got.spans[0].version == 9);
    char encoded[100];
    OK(kf_trajectory_encode(&got, encoded, sizeof encoded, &count));
    HOLDS(count == 72 && !memcmp(encoded, records[4].data, count));
    OK(kf_reader_acknowledge(reader));
    OK(kf_ring_get_lane(made, 1, &lane));
    OK(kf_writer_get_info(writer, &progress));
    HOLDS(lane.acknowledged == 5 && lane.refused == 2 && lane.writer_alive);
    HOLDS(progress.lane == 1 && progress.committed == 5);
    kf_ring_free(made);
    kf_writer_free(writer);
    kf_reader_free(reader);
}

static void replay(void) {
    kf_replay_config config = {.size = sizeof config, .records = 2, .bytes = 64,
                               .sampling = KF_SAMPLE_PRIORITISED};
    kf_replay_info info = {.size = sizeof info};
    kf_replay *window;
    kf_sample samples[3];
    uint64_t key;
    OK(kf_replay_new(&config, &window));
    HOLDS(kf_replay_sample(window, samples, 1) == KF_EMPTY);
    for (int index = 0; index < 3; index++) OK(kf_replay_insert(window, &"abc"[index], 1, &key));
    HOLDS(key == 2 && kf_replay_set_priority(window, 0, 1) == KF_EMPTY);
    OK(kf_replay_set_priority(window, 2, 0));
    OK(kf_replay_save(window, "window"));
    kf_replay_free(window);
    OK(kf_replay_restore("window", &config, &window));
    OK(kf_replay_sample(window, samples, 3));
    HOLDS(*(const char *)samples[2].data == 'b' && samples[2].times_sampled == 3);
    OK(kf_replay_get_info(window, &info));
    HOLDS(info.records == 2 && info.inserted == 3 && info.sampled == 3);
    kf_replay_free(window);
    remove("window");
}

static void slots(void) {
    kf_slots_config config = {.size = sizeof config, .slot_bytes = 100};
    kf_slots_info info = {.size = sizeof info};
    kf_slots *made, *opened;
    kf_publisher *publisher;
    char buffer[8];
    uint64_t version;
    size_t length;
    void *place;
    OK(kf_slots_create_unnamed(".", &config, &made));
    OK(kf_publisher_open(made, &publisher));
    OK(kf_slots_get_info(made, &info));
    OK(kf_slots_open(info.path, &opened));
    HOLDS(info.publisher_alive && kf_slots_wait(opened, 0, 0, &version) == KF_EMPTY);
    OK(kf_publisher_publish(publisher, 0, "old", 3));
    OK(kf_publisher_reserve(publisher, 7, 5, &place));
    memcpy(place, "newer", 5);
    OK(kf_slots_wait(opened, 0, 0, &version));
    HOLDS(version == 0);
    OK(kf_publisher_commit(publisher));
    OK(kf_slots_read(opened, 7, buffer, sizeof buffer, KF_FOREVER, &version, &length));
    HOLDS(version == 7 && length == 5 && !memcmp(buffer, "newer", 5));
    kf_slots_free(made);
    kf_slots_free(opened);
    kf_publisher_free(publisher);
}

#define ARE(found, type, ...) HOLDS(!memcmp(found, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})))

static void pack_tries(void) {
    size_t bucket = 8, count;
    kf_pack_config config = {.size = sizeof config, .buckets = &bucket, .bucket_count = 1};
    uint32_t first[] = {1, 2, 3, 4, 5}, second[] = {1, 2, 3, 6}, contexts[] = {3, 3}, ids[8];
    kf_tokens tokens[] = {{first, 5}, {second, 4}}, missing[] = {{first, 5}, {NULL, 4}};
    kf_packer *packer;
    kf_layout *layout;
    OK(kf_packer_new(&config, &packer));
    OK(kf_layout_new(&layout));
    HOLDS(kf_packer_plan_tries(packer, missing, contexts, 2) == KF_INVALID);
    OK(kf_packer_plan_tries(packer, tokens, contexts, 2));
    OK(kf_packer_arrange(packer, 0, layout));
    OK(kf_layout_write_tokens(layout, 0, tokens, 2, 9, ids, 8));
    ARE(ids, uint32_t, 1, 2, 3, 4, 5, 3, 6, 9);
    OK(kf_layout_write_subtree_ends(layout, 0, ids, 8));
    ARE(ids, uint32_t, 7, 7, 5, 5, 5, 7, 7, 8);
    HOLDS(kf_layout_get_offsets(layout, 0, 1, ids, 8, &count) == KF_INVALID);
    kf_layout_free(layout);
    kf_packer_free(packer);
}

static void pack(void) {
    size_t buckets[] = {6, 32}, count, used[2];
    kf_pack_config config = {.size = sizeof config, .buckets = buckets, .bucket_count = 2,
                             .drop_overlong = 1};
    kf_pack_summary summary = {.size = sizeof summary};
    kf_layout_info info = {.size = sizeof info};
    uint32_t lengths[] = {3, 2, 99}, first[] = {11, 12, 13}, second[] = {21, 22}, ids[6], kept;
    kf_tokens tokens[] = {{first, 3}, {second, 2}};
    float advantages[] = {1, -1}, weights[] = {1, 2, 3}, values[6];
    kf_floats columns[] = {{weights, 3}, {weights, 2}};
    kf_segment segments[6];
    kf_packer *packer;
    kf_layout *layout;
    OK(kf_packer_new(&config, &packer));
    OK(kf_layout_new(&layout));
    OK(kf_packer_plan(packer, lengths, 3));
    OK(kf_packer_get_summary(packer, &summary));
    HOLDS(summary.tokens == 5 && summary.capacity == 6 && summary.dropped_tokens == 99);
    OK(kf_packer_get_rows(packer, ids, 3));
    ARE(ids, uint32_t, 0, 0, KF_NO_ROW);
    OK(kf_packer_get_row_lengths(packer, used, 2, &count));
    HOLDS(count == 1 && used[0] == 6);
    OK(kf_packer_arrange(packer, 0, layout));
    OK(kf_layout_pad(layout, 2));
    OK(kf_layout_get_info(layout, &info));
    HOLDS(info.micro_batches == 2 && info.micro_batch_rows == 1 && info.row_length == 6);
    OK(kf_layout_write_tokens(layout, 0, tokens, 2, 9, ids, 6));
    ARE(ids, uint32_t, 11, 12, 13, 21, 22, 9);
    OK(kf_layout_write_targets(layout, 0, tokens, 2, 9, ids, 6));
    ARE(ids, uint32_t, 12, 13, 9, 22, 9, 9);
    OK(kf_layout_write_values(layout, 0, columns, 2, values, 6));
    ARE(values, float, 2, 3, 0, 2, 0, 0);
    OK(kf_layout_write_constants(layout, 0, advantages, 2, values, 6));
    ARE(values, float, 1, 1, 0, -1, 0, 0);
    OK(kf_layout_write_positions(layout, 0, ids, 6));
    ARE(ids, uint32_t, 0, 1, 2, 0, 1, 0);
    OK(kf_layout_write_segments(layout, 0, ids, 6));
    ARE(ids, uint32_t, 1, 1, 1, 2, 2, 0);
    OK(kf_layout_write_segments(layout, 1, ids, 6));
    ARE(ids, uint32_t, 0, 0, 0, 0, 0, 0);
    OK(kf_layout_get_offsets(layout, 0, 2, ids, 6, &count));
    ARE(ids, uint32_t, 0, 3, 5, 6, 12, 12);

    kf_stream *stream;
    uint64_t deadline;
    OK(kf_stream_new(&config, 8, 10, &stream));
    OK(kf_stream_push(stream, 40, 4, 100, &kept));
    OK(kf_stream_get_deadline(stream, &deadline));
    HOLDS(kept && deadline == 110 && kf_stream_pop(stream, 109, layout) == KF_EMPTY);
    OK(kf_stream_pop(stream, 110, layout));
    OK(kf_layout_get_row(layout, 0, segments, 6, &count));
    HOLDS(count == 1 && segments[0].episode == 40 && segments[0].length == 4);
    OK(kf_stream_get_summary(stream, &summary));
    HOLDS(summary.tokens == 4 && kf_stream_flush(stream, layout) == KF_EMPTY);
    kf_stream_free(stream);
    kf_packer_free(packer);
    kf_layout_free(layout);
}

static void plan(void) {
    kf_model_shape llama = {sizeof llama, 128256, 8192, 28672, 80, 64, 8, 128, 0};
    kf_workload workload = {.size = sizeof workload, .model = &llama, .topology = "v5p:4x4x8",
                            .row_length = 4096, .batch = 128, .mesh = "fsdp=32,tp=4"};
    kf_plan best = {.size = sizeof best};
    kf_parameter parameter = {.size = sizeof parameter};
    kf_range ranges[4];
    size_t count, devices[128], sum = 0, elements = 0;
    kf_plans *plans;
    OK(kf_plans_new(&workload, &plans));
    OK(kf_plans_get_count(plans, &count));
    OK(kf_plans_get(plans, 0, &best));
    HOLDS(count > 0 && best.fsdp == 32 && best.tp == 4 && best.peak_bytes < best.required_bytes);
    OK(kf_plans_get_devices(plans, 0, devices, 128));
    for (size_t place = 0; place < 128; place++) sum += devices[place];
    HOLDS(sum == 127 * 128 / 2);
    for (size_t number = 0; number < best.parameters; number++) {
        size_t product = 1;
        OK(kf_plans_get_parameter(plans, 0, number, &parameter));
        OK(kf_mesh_slice(best.mesh, parameter.spec, parameter.dims, parameter.rank, 0, ranges));
        for (size_t dim = 0; dim < parameter.rank; dim++) product *= parameter.dims[dim];
        elements += product;
    }
    HOLDS(elements == 70553706496u);
    OK(kf_mesh_slice("a=2,b=2", "_,a+b", (size_t[]){3, 8}, 2, 3, ranges));
    ARE(ranges, kf_range, {0, 3}, {6, 8});
    kf_plans_free(plans);
}

/* Take one or two stones, and win with the last. The best move leaves a multiple of three. */
static size_t legal(void *context, const void *stones, uint32_t *actions) {
    (void)context;
    actions[0] = 0;
    actions[1] = 1;
    return *(const int *)stones > 1 ? 2 : 1;
}

static void take(void *context, void *stones, uint32_t action) {
    (void)context;
    *(int *)stones -= (int)action + 1;
}

static int32_t outcome(void *context, const void *stones, float *value) {
    (void)context;
    *value = -1;
    return *(const int *)stones == 0;
}

static int32_t flat(void *actions, const void *const *states, size_t count, float *logits, float *values) {
    (void)states;
    memset(logits, 0, count * *(size_t *)actions * sizeof *logits);
    memset(values, 0, count * sizeof *values);
    return 0;
}

static void search(void) {
    kf_game game = {.size = sizeof game, .actions = 2, .state_bytes = sizeof(int),
                    .legal_actions = legal, .play = take, .outcome = outcome};
    kf_tree_config config = {.size = sizeof config};
    kf_tree_info info = {.size = sizeof info};
    kf_edge edges[2];
    float policy[2];
    int stones = 8;
    uint32_t action;
    size_t count;
    kf_tree *tree;
    OK(kf_tree_new(&game, &stones, &config, &tree));
    HOLDS(kf_tree_choose(tree, &action) == KF_EMPTY);
    OK(kf_tree_search(tree, 4, 1000, flat, &game.actions));
    OK(kf_tree_choose(tree, &action));
    OK(kf_tree_get_edges(tree, edges, 2, &count));
    OK(kf_tree_get_policy(tree, policy, 2));
    HOLDS(action == 1 && count == 2 && edges[0].action == 1 && edges[0].value > 0.5f && policy[1] > 0.8f);
    OK(kf_tree_play(tree, action));
    OK(kf_tree_get_info(tree, &info));
    HOLDS(*(const int *)info.state == 6 && info.simulations == edges[0].visits && info.value < 0);
    kf_tree_free(tree);
}

static uint32_t alone(void *context, const void *state) {
    (void)context, (void)state;
    return 0;
}

/* A temperature of 0 takes the most visited move, and a concentration alone adds noise. */
static void zeros_and_one_player(void) {
    kf_game game = {.size = sizeof game, .actions = 2, .state_bytes = sizeof(int),
                    .legal_actions = legal, .play = take, .outcome = outcome};
    kf_exploration noise = {.size = sizeof noise, .noise_alpha = 0.3f};
    kf_tree_config config = {.size = sizeof config, .temperature_moves = 9, .exploration = &noise};
    kf_tree_info info = {.size = sizeof info};
    kf_edge edges[2];
    int stones = 900;
    uint32_t action;
    size_t count;
    kf_tree *tree;
    for (config.seed = 0; config.seed < 20; config.seed++) {
        OK(kf_tree_new(&game, &stones, &config, &tree));
        OK(kf_tree_search(tree, 1, 30, flat, &game.actions));
        OK(kf_tree_get_edges(tree, edges, 2, &count));
        OK(kf_tree_choose(tree, &action));
        HOLDS(action == edges[0].action && edges[0].prior != 0.5f);
        kf_tree_free(tree);
    }
    /* Whoever would move after the last stone has lost, and here that is always the one player. */
    game.player = alone;
    stones = 4;
    OK(kf_tree_new(&game, &stones, &config, &tree));
    OK(kf_tree_search(tree, 1, 300, flat, &game.actions));
    OK(kf_tree_get_info(tree, &info));
    HOLDS(info.value < -0.9f);
    kf_tree_free(tree);
}

static void go(void) {
    kf_exploration noise = {.size = sizeof noise, .noise_alpha = 0.3f, .noise_share = 0.25f};
    kf_tree_config config = {.size = sizeof config};
    kf_tree_info searched = {.size = sizeof searched};
    kf_go_info info = {.size = sizeof info};
    float planes[KF_GO_PLANES * 9], logits[10] = {0}, value = 0.25f;
    const void *states[4];
    uint32_t moves[10];
    int8_t stones[9];
    size_t count;
    kf_go *game, *copy;
    kf_cache *cache;
    kf_tree *tree;
    kf_batch *batch;
    OK(kf_go_new(3, 0.5f, 0, &game));
    OK(kf_go_play(game, 0));
    HOLDS(kf_go_play(game, 0) == KF_INVALID);
    OK(kf_go_copy(game, &copy));
    OK(kf_go_undo(game));
    OK(kf_go_get_info(copy, &info));
    OK(kf_go_get_stones(copy, stones, 9));
    OK(kf_go_get_moves(copy, moves, 10, &count));
    HOLDS(info.white_to_move && info.score == 8.5 && stones[0] == 1 && count == 9 && moves[8] == 9);

    OK(kf_cache_new(64, &cache));
    config.cache = cache;
    OK(kf_tree_new_go(copy, &config, &tree));
    OK(kf_tree_set_exploration(tree, &noise));
    OK(kf_batch_new(tree, &batch));
    kf_cache_free(cache);
    OK(kf_batch_select(batch, 100, states, 4, &count));
    OK(kf_go_write_planes(states, count, 1, planes, KF_GO_PLANES * 9));
    OK(kf_go_get_symmetry(copy, 1, moves, 10));
    HOLDS(count == 1 && moves[0] == 2 && planes[9 + 2] == 1 && planes[9] == 0);
    OK(kf_batch_complete(batch, logits, &value, 1));
    OK(kf_tree_get_info(tree, &searched));
    HOLDS(fabs(searched.value - 0.25) < 1e-3);
    OK(kf_batch_select(batch, 100, states, 4, &count));
    OK(kf_batch_cancel(batch));
    OK(kf_tree_get_info(tree, &searched));
    HOLDS(count == 4 && searched.in_flight == 0);
    kf_tree_free(tree);
    kf_batch_free(batch);
    kf_go_free(game);
    kf_go_free(copy);
}

#ifndef CORE_ONLY
static void device(void) {
    kf_device_config config = {.size = sizeof config, .mesh = "data=2"};
    kf_client_info client_info = {.size = sizeof client_info};
    kf_executable_info program_info = {.size = sizeof program_info};
    kf_buffer_info info = {.size = sizeof info};
    int32_t numbers[] = {1, 2, 3};
    int64_t dims = 3;
    size_t second = 1, donated = 0;
    kf_client *client;
    kf_executable *twice;
    kf_buffer *input, *output, *again;
    OK(kf_client_new(&config, &client));
    OK(kf_executable_compile(client,
                             "func.func @main(%x: tensor<3xi32> {tf.aliasing_output = 0 : i32}) -> tensor<3xi32> {\n"
                             "  %y = stablehlo.add %x, %x : tensor<3xi32>\n  return %y : tensor<3xi32>\n}",
                             &second, 1, &twice));
    OK(kf_buffer_upload(client, 1, KF_I32, &dims, 1, numbers, sizeof numbers, &input));
    OK(kf_client_get_info(client, &client_info));
    OK(kf_executable_get_info(twice, &program_info));
    HOLDS(!strcmp(client_info.platform, "cpu") && client_info.devices >= 2 && program_info.outputs == 1);
    kf_client_free(client);
    OK(kf_executable_execute(twice, (const kf_buffer *[]){input}, 1, NULL, 0, &output, 1));
    OK(kf_executable_execute(twice, (const kf_buffer *[]){output}, 1, &donated, 1, &again, 1));
    OK(kf_buffer_get_info(again, &info));
    HOLDS(info.element_type == KF_I32 && info.rank == 1 && info.dims[0] == 3 && info.bytes == 12);
    OK(kf_buffer_download(again, numbers, sizeof numbers));
    ARE(numbers, int32_t, 4, 8, 12);
    OK(kf_buffer_download(input, numbers, sizeof numbers));
    ARE(numbers, int32_t, 1, 2, 3);
    HOLDS(kf_buffer_download(output, numbers, sizeof numbers) == KF_DEVICE);
    kf_executable_free(twice);
    kf_buffer_free(input);
    kf_buffer_free(output);
    kf_buffer_free(again);
}

static void sampler(const char *model) {
    kf_sampler_config config = {.size = sizeof config, .model = model, .max_tokens = 8, .slots = 2,
                                .temperature = 1};
    kf_sampler_info info = {.size = sizeof info};
    kf_model_shape shape = {.size = sizeof shape};
    uint32_t prompt[] = {1, 2, 3}, taken[2];
    uint64_t seeds[] = {5, 5};
    kf_sampled drawn[2];
    size_t count;
    kf_sampler *made;
    OK(kf_sampler_new(&config, &made));
    OK(kf_sampler_load(made, model));
    OK(kf_sampler_start(made, prompt, 3, seeds, 2, taken));
    HOLDS(kf_sampler_start(made, prompt, 3, seeds, 1, taken) == KF_FULL);
    OK(kf_sampler_step(made, drawn, 2, &count));
    HOLDS(count == 2 && drawn[0].token == drawn[1].token && drawn[0].log_probability < 0);
    HOLDS(kf_sampler_step(made, drawn, 2, &count) == KF_EMPTY);
    OK(kf_sampler_release(made, taken[0]));
    OK(kf_sampler_feed(made, taken[1], &drawn[1].token, 1));
    OK(kf_sampler_step(made, drawn, 2, &count));
    OK(kf_sampler_get_info(made, &info));
    OK(kf_model_shape_read(model, &shape));
    HOLDS(count == 1 && drawn[0].slot == taken[1] && info.free_slots == 1 && info.vocabulary == shape.vocabulary);
    kf_sampler_free(made);
}

static void engine(void) {
    kf_engine_config config = {.size = sizeof config, .devices = 1, .batch = 1, .simulations = 20};
    float policy[82], value, sum = 0;
    uint32_t action;
    kf_engine *made;
    kf_go *game;
    OK(kf_engine_new(&config, &made));
    OK(kf_go_new(9, 7.5f, 0, &game));
    OK(kf_engine_evaluate(made, game, policy, 82, &value));
    for (int move = 0; move < 82; move++) sum += policy[move];
    OK(kf_engine_decide(made, game, &action));
    HOLDS(fabs(sum - 1) < 1e-3 && fabs(value) < 1 && action < 81);
    kf_engine_free(made);
    kf_go_free(game);
}

/* Prompt 0 has two turns and the reward 0.5, and prompt 1 cannot be scored. */
static int actor(void) {
    kf_request request = {.size = sizeof request};
    uint32_t token = 4;
    kf_status status;
    kf_actor *self;
    OK(kf_actor_attach(&self));
    while ((status = kf_actor_next(self, KF_FOREVER, &request)) == KF_OK) {
        HOLDS(atoi(request.data) == (int)request.prompt && request.room == 7 - request.length);
        if (request.kind == KF_REQUEST_PROMPT) OK(kf_actor_begin(self, &token, 1));
        else if (request.prompt == 1) OK(kf_actor_abandon(self, request.episode));
        else if (request.start == 1) OK(kf_actor_observe(self, request.episode, &token, 1));
        else OK(kf_actor_finish(self, request.episode, request.length == 4 ? 0.5 : 0));
    }
    kf_actor_free(self);
    return status != KF_STOPPED;
}

struct run {
    uint64_t steps, notes, has_ended;
};

static void watch(void *context, const kf_event *event) {
    struct run *run = context;
    if (event->kind == KF_EVENT_STEP) {
        HOLDS(event->step == ++run->steps && event->reward == 0.5 && strstr(event->text, "\"loss\""));
    }
    run->has_ended = event->kind == KF_EVENT_SUMMARY && strstr(event->text, "\"interrupted\"");
}

static int32_t has_enough(void *run) { return ((struct run *)run)->steps >= 3; }

static void count_note(void *run, const char *message) { ((struct run *)run)->notes += *message != 0; }

static void learner(void) {
    struct run run = {0, 0, 0};
    kf_learner_config config = {.size = sizeof config, .context = &run, .on_event = watch,
                                .should_stop = has_enough};
    config.settings = "{\"task\": \"own\", \"own\": {\"prompts\": 2}, \"stop\": {\"steps\": 1000000},"
                      " \"actors\": {\"command\": [\"/proc/self/exe\"]}, \"sampling\": {\"max_new_tokens\": 1},"
                      " \"batch\": {\"groups\": 1, \"group_size\": 2, \"buckets\": [8]}}";
    kf_set_log(count_note, &run);
    OK(kf_learner_run(&config));
    kf_set_log(NULL, NULL);
    HOLDS(run.steps >= 3 && run.notes > 0 && run.has_ended);
}
#endif

int main(int count, char **arguments) {
#ifndef CORE_ONLY
    if (count == 1) return actor();
    device();
    sampler(arguments[1]);
    engine();
    learner();
#endif
    (void)count, (void)arguments;
    ring();
    replay();
    slots();
    pack();
    pack_tries();
    plan();
    search();
    zeros_and_one_player();
    go();
    printf("%s\n", kf_version());
    return 0;
}
