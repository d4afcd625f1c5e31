#include "compiler/formats/Files.h"
#include "planner/launch/MegatronJob.h"
#include "tests/planner/Examples.h"

namespace schedc::planner {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

/// What a script makes of a request, which unless it is given has Llama 8B and its 32 layers.
struct Job : EstimateRequest {
  static EstimateRequest withModel() {
    EstimateRequest request;
    request.training.modelPath = modelPath("llama-3-8b");
    return request;
  }

  explicit Job(std::string script, EstimateRequest request = withModel())
      : EstimateRequest(std::move(request)) {
    Warnings all;
    verdict = verdictOn(
        fillInMegatronJob(orAbandon(decodeText("job.sh", std::move(script))), *this, all));
    for (const Diagnostic &warning : all)
      warnings.push_back(warning.message);
  }

  std::string verdict;
  std::vector<std::string> warnings;
};

TEST(MegatronArgs, AreReadHoweverTheyAreKept) {
  for (const char *script : {
           "--bf16 --tensor-model-parallel-size 4 --seq-length 512",
           "\xEF\xBB\xBF--bf16\r\n--tensor-model-parallel-size\r\n4\r\n--seq-length=512\r\n",
           "python pretrain.py \\\n  --tensor_model_parallel_size='4' \\ \n --seq-length 512\\\n"
           "  `# it's a remark` --bf16 --save $WHERE/x > log # --seq-length 1",
           "A=(\n --tensor-model-parallel-size 2 # isn't last\n \"--seq-length 512\")\n"
           "A+=(--bf16 --tensor-model-parallel-size 4)\nrun ${A[@]}",
           "TP=4; export SEQ=\"512\"\nGPT=\"\n --tensor-model-parallel-size ${TP} \\\n"
           " --seq-length $SEQ\n\"\nP=--bf16\necho \"don't --seq-length 1\"\nrun $GPT $P",
           "ARGS:\n  --tensor-model-parallel-size: 4\n  --seq-length: 512\n  --bf16: true\n"
           "  --sequence-parallel: false",
           R"(["--tensor-model-parallel-size", "4", "--seq-length", "512", "--bf16"])",
           R"(["--bf16", "--tensor-model-parallel-size", "4", "--seq-length", "512"])",
       }) {
    SCOPED_TRACE(script);
    const Job job(script);
    EXPECT_EQ(job.verdict, "accepted");
    EXPECT_THAT(job.warnings, IsEmpty());
    EXPECT_EQ(job.run.fixed.tensor, 4);
    EXPECT_EQ(job.training.sequence, 512);
    EXPECT_EQ(job.training.hasSequenceParallelism, false);
  }
}

TEST(MegatronArgs, HaveMegatronsDefaults) {
  const Job job("torchrun --nproc_per_node 8 --nnodes 2 pretrain.py --bf16 --micro-batch-size 2 "
                "--tensor-model-parallel-size 4");
  EXPECT_EQ(job.run.fixed.completed(), (Layout{.tensor = 4, .microBatch = 2}));
  EXPECT_EQ(job.training.gpus, 16);
  EXPECT_EQ(job.training.globalBatch, 8);
  EXPECT_EQ(job.training.predictionLayers, 0);
  EXPECT_EQ(job.training.cudaGraphs, CudaGraphs::None);
}

TEST(MegatronArgs, ShareOutTheLayersAsMegatronDoes) {
  for (const auto &[flags, split] :
       {std::pair{"4", "4*8"},
        {"4 --num-layers-per-virtual-pipeline-stage 2", "16*2"},
        {"4 --num-virtual-stages-per-pipeline-rank 2", "8*4"},
        {"4 --decoder-first-pipeline-num-layers 5", "5,9,9,9"},
        {"3 --decoder-first-pipeline-num-layers 10 --decoder-last-pipeline-num-layers 8 "
         "--num-virtual-stages-per-pipeline-rank 2",
         "5,7,4,5,7,4"},
        {"3 --account-for-loss-in-pipeline-split", "11,11,10"},
        {"2 --account-for-embedding-in-pipeline-split --account-for-loss-in-pipeline-split "
         "--num-layers-per-virtual-pipeline-stage 1",
         "0,32*1,0"},
        {"2 --pipeline-model-parallel-layout Et*8|(t*8|)*2t*8L", "Et*8|(t*8|)*2t*8L"},
        {R"(2 --pipeline-model-parallel-layout "Et*17\|t*15L")", "Et*17|t*15L"}})
    EXPECT_EQ(Job(text("--pipeline-model-parallel-size {0}", flags)).run.split, split) << flags;
}

TEST(MegatronArgs, ShareOutAHybridByItsPattern) {
  EstimateRequest hybrid;
  Model &model = hybrid.training.model.emplace(orAbandon(loadModel(modelPath("llama-3-8b"))));
  model.layers.resize(3);
  model.layers[0].mlp = {};
  const auto withPattern = [&](const char *pattern) {
    return Job(
        text("--num-layers 5 --pipeline-model-parallel-size 2 --hybrid-layer-pattern {0}", pattern),
        hybrid);
  };
  const Job job = withPattern("M*-|*-/*-");
  EXPECT_EQ(job.run.split, "2,1");
  EXPECT_EQ(job.training.predictionLayers, 1);
  EXPECT_THAT(withPattern("M*|-*-").verdict,
              HasSubstr("does not match the model's layers in stage 0"));
}

TEST(MegatronArgs, GiveWhatIsRecomputedAndOffloaded) {
  for (const auto &[flags, recompute] :
       {std::pair{"--recompute-activations", "selective"},
        {"--recompute-modules mlp", "none"},
        {"--recompute-granularity selective --recompute-modules mlp layernorm", "layernorm,mlp"},
        {"--recompute-granularity full --recompute-method uniform --recompute-num-layers 1",
         "full"},
        {"--recompute-granularity full --recompute-method block --recompute-num-layers 3", "3"},
        {"--moe-layer-recompute", "moe"}})
    EXPECT_EQ(Job(flags).run.fixed.recompute.value().str(), recompute) << flags;
  EXPECT_EQ(Job("--offload-modules moe_act").run.fixed.offloaded, Modules());
  EXPECT_EQ(
      Job("--fine-grained-activation-offloading --offload-modules moe_act\nls").run.fixed.offloaded,
      Modules{Module::MoeAct});
}

TEST(MegatronArgs, GiveTheSoftware) {
  EXPECT_EQ(Job("--fp16").training.precision, Precision::Fp16);
  EXPECT_EQ(Job("--bf16 --fp8-format hybrid").training.precision, Precision::Fp8);
  EXPECT_EQ(Job("--fp8-format e4m3 --fp8-recipe mxfp8").training.precision, Precision::Mxfp8);
  EXPECT_EQ(Job("--bf16 --fp4-format e2m1").training.precision, Precision::Nvfp4);
  EXPECT_EQ(Job("--use-distributed-optimizer").run.fixed.sharding, Sharding::Zero1);
  EXPECT_EQ(Job("--use-distributed-optimizer --use-megatron-fsdp").run.fixed.sharding,
            Sharding::Fsdp);
  EXPECT_EQ(Job("--attention-backend unfused").training.hasFlashAttention, false);
  EXPECT_EQ(Job("--moe-token-dispatcher-type flex").training.dispatcher, Dispatcher::DeepEp);
  EXPECT_EQ(Job("--moe-token-dispatcher-type flex --moe-flex-dispatcher-backend hybridep")
                .training.dispatcher,
            Dispatcher::HybridEp);
  EXPECT_EQ(Job("--cuda-graph-impl local --cuda-graph-scope full_iteration").training.cudaGraphs,
            CudaGraphs::Full);
  EXPECT_EQ(
      Job("--cuda-graph-impl transformer_engine --cuda-graph-modules attn").training.cudaGraphs,
      CudaGraphs::Partial);
  EXPECT_EQ(Job("--overlap-moe-expert-parallel-comm").run.fixed.expertOverlap,
            ExpertOverlap::Paired);
}

TEST(MegatronArgs, YieldToTheCommandLine) {
  EstimateRequest given = Job::withModel();
  given.run.fixed.tensor = 2;
  given.run.split = "layers";
  const Job job("--tensor-model-parallel-size $TP --pipeline-model-parallel-size 2 "
                "--pipeline-model-parallel-layout E(t*8|)*3t*8L",
                given);
  EXPECT_EQ(job.verdict, "accepted");
  EXPECT_EQ(job.run.fixed.tensor, 2);
  EXPECT_EQ(job.run.split, "layers");
  EXPECT_EQ(job.run.chunks, 2);
}

TEST(MegatronArgs, WarnOfWhatIsNotModelledOrNotSeen) {
  for (const auto &[flags, message] :
       {std::pair{"--optimizer-cpu-offload", "--optimizer-cpu-offload changes the cost"},
        {"--recompute-activations --recompute-modules mhc", "'mhc' is not modelled"},
        {"--tensor-model-paralel-size 8", "did you mean --tensor-model-parallel-size"},
        {"--pipeline-model-parallel-size 3", "no way to share 32 layers among 3 ranks"},
        {"\"$@\"", "'$@' are not read"},
        {"\nif [ $X ]; then\n A+=(--sequence-parallel)\nfi", "under a condition"}})
    EXPECT_THAT(Job(text("--bf16 --lr 1e-4 {0}", flags)).warnings, ElementsAre(HasSubstr(message)));
}

TEST(MegatronArgs, RefuseMistakesAtTheirLine) {
  for (const auto &[script, message] :
       {std::pair{"# nothing", "1: syntax: this file has no flags"},
        {"\n--seq-length $SEQ", "2: syntax: --seq-length depends on '$SEQ'"},
        {"S=${S:-8}\n--seq-length=$S", "2: syntax: --seq-length depends on '$S'"},
        {"S=8\n[ $X ] && S=4\n--seq-length $S", "3: syntax: --seq-length depends on '$S'"},
        {"--seq-length $((2 * 8))", "depends on '$((2 * 8))'"},
        {"--seq-length 8\ncase $X in\na) A=(--seq-length 4);;\nesac",
         "3: syntax: --seq-length has several"},
        {"--seq-length --bf16", "needs a value"},
        {"--seq-length 0", "must be from 1"},
        {"--bf16\n--save 'here", "2: syntax: this quote is never closed"},
        {"--recompute-granularity some", "takes full|selective"},
        {"\n--pipeline-model-parallel-layout Et|x", "2: usage: the layout cannot be read"},
        {"--pipeline-model-parallel-size 4 --decoder-last-pipeline-num-layers 4",
         "no way to share"},
        {"\n--pipeline-model-parallel-layout EtL", "2: usage: the split covers 1"},
        {"--num-layers 80", "--num-layers is 80, but --model has 32"}})
    EXPECT_THAT(Job(script).verdict, HasSubstr(message));
}

constexpr const char *llamaFlags =
    "--num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336 --num-attention-heads 32 "
    "--group-query-attention --num-query-groups 8 --swiglu --position-embedding-type rope "
    "--untie-embeddings-and-output-weights --hidden-dropout 0.0 --attention-dropout 0 ";

constexpr const char *deepseekFlags =
    "--disable-bias-linear "
    "--num-layers 61 --hidden-size 7168 --ffn-hidden-size 18432 --multi-latent-attention "
    "--num-attention-heads 128 --q-lora-rank 1536 --kv-lora-rank 512 --num-experts 256 "
    "--moe-router-topk 8 --moe-ffn-hidden-size 2048 --moe-shared-expert-intermediate-size 2048 "
    "--moe-router-num-groups 8 --moe-router-group-topk 4 --vocab-size 129280 --moe-layer-freq ";

constexpr const char *gptOssFlags =
    "--num-layers 36 --hidden-size 2880 --ffn-hidden-size 2880 --num-attention-heads 64 "
    "--kv-channels 64 --num-experts 128 --moe-router-topk 4 --window-size 127,0 "
    "--window-attn-skip-freq 2 --vocab-size 201088";

Model withMatricesInOrder(Model model) {
  for (Layer &layer : model.layers)
    std::ranges::sort(layer.mixer.matrices, {}, [](const Matrix &matrix) {
      return std::tuple(matrix.role, matrix.inputs, matrix.outputs, matrix.heads);
    });
  return model;
}

TEST(MegatronArgs, DescribeTheModelThatItsConfigDoes) {
  const std::string llama = llamaFlags;
  for (const auto &[name, flags] :
       {std::pair{"llama-3-8b", llama + "--vocab-size 128256"},
        {"mixtral-8x7b", llama + "--vocab-size 32000 --num-experts 8 --disable-bias-linear"},
        {"deepseek-v3", llama + deepseekFlags + "([0]*3+[1]*58)"},
        {"gpt-oss-120b", llama + gptOssFlags},
        {"gpt2-xl", "--num-layers 48 --hidden-size 1600 --num-attention-heads 25 "
                    "--max-position-embeddings 1024 --vocab-size 50257"}}) {
    Model expected = orAbandon(loadModel(modelPath(name)));
    expected.otherParameters = 0;
    expected.predictionLayers.clear();
    EXPECT_EQ(withMatricesInOrder(Job(flags, {}).training.model.value()),
              withMatricesInOrder(expected))
        << name;

    EstimateRequest withConfig;
    withConfig.training.modelPath = modelPath(name);
    EXPECT_EQ(Job(flags, withConfig).verdict, "accepted");
  }
}

TEST(MegatronArgs, NeverGuessAtAModel) {
  EXPECT_THAT(Job(llamaFlags, {}).verdict, HasSubstr("--vocab-size is absent"));
  EXPECT_THAT(Job("--hybrid-layer-pattern M*", {}).verdict, HasSubstr("give --model"));
  EXPECT_THAT(Job(text("{0}[0]*3+[1]", deepseekFlags), {}).verdict,
              HasSubstr("each of the 61 layers"));
}

} // namespace
} // namespace schedc::planner
