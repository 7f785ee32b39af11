title: "spacy_he2eel"
description: >
  A workflow builds a KB, converts labelled text, trains, evaluates and packages, and leaves its
  pipeline in training/<workflow>/model-best. Overrides need the directory before them:
  `spacy project run aida . --vars.data DIR`. Set HE2EEL_RESUME=1 to go on with a killed run.

vars:
  data: "assets"
  # The demo and custom workflows fine-tune the starter. The benchmarks train from scratch.
  config: "configs/fine-tune.cfg"
  scratch_config: "configs/cpu.cfg"
  aida_config: "configs/cpu.cfg"
  gpu_id: -1
  version: "0.1.0"
  # The files of the custom workflow, inside vars.data. The labelled one may be in any format of
  # docs/formats.md, such as Label Studio's export.
  entities: "entities.csv"
  labelled: "labelled.jsonl"
  # The wikipedia workflow: its dump inside vars.data, and how many paragraphs it trains on.
  dump: "enwiki-sample.xml.bz2"
  lang: "en"
  paragraphs: 400
  dev_paragraphs: 40
  sentences: "corpus/wikipedia-sentence.txt"
  # The supervised epochs of the wikipedia and reproduce workflows.
  epochs: 2
  # The domains workflow: the model that it scores, and on which files.
  model: "starter"
  split: "dev"
  # The reproduce workflow: how long each run goes on from its checkpoint, on one core.
  minutes: 2

directories: ["assets", "data", "training", "metrics", "packages"]

# docs/data.md gives the terms of these files, and how to make the two that have no URL.
assets:
  - dest: "assets/ncbi-disease/train.pubtator"
    url: "https://raw.githubusercontent.com/yannistannier/textmining/c4b7e27ea30589629dfdb2e2867d9e712f7748d1/NCBItrainset_corpus.txt"
    checksum: "5a641ed3ae4acfe3a016ca15bcffde0b"
  - dest: "assets/ncbi-disease/test.pubtator"
    url: "https://raw.githubusercontent.com/yannistannier/textmining/c4b7e27ea30589629dfdb2e2867d9e712f7748d1/NCBItestset_corpus.txt"
    checksum: "933607f5b3f889fec54becf9abb06499"
  - dest: "assets/ncbi-disease/dev.pubtator"
    description: "NCBIdevelopset_corpus.txt of the NCBI disease corpus"
    checksum: "1299571aa0824ea28afe03215ce381ae"
  - dest: "assets/ncbi-disease/medic.tsv"
    description: "MEDIC of 6 July 2012, as an entity table"
    checksum: "8d998005c14d047c9c3d02cd7f693363"

workflows:
  demo: [demo-kb, demo-convert, demo-train, demo-evaluate, demo-package, demo-link]
  aida: [aida-kb, aida-convert, aida-train, aida-reader, aida-evaluate, aida-package]
  ncbi: [ncbi-kb, ncbi-convert, ncbi-train, ncbi-evaluate, ncbi-package]
  custom: [custom-convert, custom-kb, custom-train, custom-evaluate, custom-package]
  starter: [starter-data, starter-train]
  domains: [domains-evaluate]
  reproduce:
    - aida-kb
    - aida-convert
    - reproduce-train
    - reproduce-inference
    - reproduce-rl
    - reproduce-out-of-domain
    - reproduce-critics
    - reproduce-report
  wikipedia:
    - wikipedia-kb
    - wikipedia-convert
    - wikipedia-train
    - wikipedia-evaluate
    - wikipedia-package
    - wikipedia-link

commands:
  - name: demo-kb
    help: "Build the demo KB"
    script:
      - >-
        python -m spacy_he2eel kb build data/demo/kb
        --entities corpus/entities.csv
        --corpus corpus/train.jsonl
    deps:
      - "corpus/entities.csv"
      - "corpus/train.jsonl"
    outputs: ["data/demo/kb"]

  - name: demo-convert
    help: "Convert the labelled text"
    script:
      - "python -m spacy_he2eel convert corpus/train.jsonl data/demo/train.spacy --kb data/demo/kb"
      - "python -m spacy_he2eel convert corpus/dev.jsonl data/demo/dev.spacy --kb data/demo/kb"
      - "python -m spacy_he2eel convert corpus/test.jsonl data/demo/test.spacy --kb data/demo/kb"
    deps:
      - "corpus/train.jsonl"
      - "corpus/dev.jsonl"
      - "corpus/test.jsonl"
      - "data/demo/kb"
    outputs:
      - "data/demo/train.spacy"
      - "data/demo/dev.spacy"
      - "data/demo/test.spacy"

  - name: demo-train
    help: "Train: the supervised stage, then reinforcement learning"
    script:
      - >-
        python -m spacy_he2eel train ${vars.config} --output training/demo --gpu-id ${vars.gpu_id}
        --paths.kb data/demo/kb --paths.train data/demo/train.spacy --paths.dev data/demo/dev.spacy
    deps:
      - "${vars.config}"
      - "data/demo/kb"
      - "data/demo/train.spacy"
      - "data/demo/dev.spacy"
    outputs: ["training/demo/model-best"]

  - name: demo-evaluate
    help: "Score the pipeline and the dictionary baseline on test"
    script:
      - >-
        python -m spacy_he2eel evaluate training/demo/model-best data/demo/test.spacy
        --output metrics/demo/test.json --gpu-id ${vars.gpu_id}
      - >-
        python -m spacy_he2eel baseline data/demo/kb data/demo/test.spacy --dev data/demo/dev.spacy
        --output metrics/demo/baseline.json
    deps:
      - "training/demo/model-best"
      - "data/demo/test.spacy"
    outputs:
      - "metrics/demo/test.json"
      - "metrics/demo/baseline.json"

  - name: demo-package
    help: "Build a wheel of the pipeline and its KB"
    script:
      - >-
        python -m spacy package training/demo/model-best packages
        --name he2eel_demo --version ${vars.version} --build wheel --force
    deps: ["training/demo/model-best"]
    outputs: ["packages/en_he2eel_demo-${vars.version}/dist"]

  - name: demo-link
    help: "Print linked sentences"
    script:
      - >-
        python -m spacy_he2eel link corpus/sentences.txt --input-format lines
        --model training/demo/model-best
    deps:
      - "training/demo/model-best"
      - "corpus/sentences.txt"
    no_skip: true

  - name: aida-kb
    help: "Build the lists KB"
    script:
      - >-
        python -m spacy_he2eel kb build data/aida/kb
        --entities '${vars.data}/wikipedia/entities.tsv.gz'
        --aliases '${vars.data}/wikipedia/aliases.tsv.gz'
        --aliases '${vars.data}/aida/candidate-lists.tsv.gz'
        --corpus '${vars.data}/aida/train.jsonl'
    deps:
      - "${vars.data}/wikipedia/entities.tsv.gz"
      - "${vars.data}/wikipedia/aliases.tsv.gz"
      - "${vars.data}/aida/candidate-lists.tsv.gz"
      - "${vars.data}/aida/train.jsonl"
    outputs: ["data/aida/kb"]

  - name: aida-convert
    help: "Convert the labelled text"
    script:
      - >-
        python -m spacy_he2eel convert '${vars.data}/aida/train.jsonl'
        data/aida/train.spacy --kb data/aida/kb
      - >-
        python -m spacy_he2eel convert '${vars.data}/aida/dev.jsonl'
        data/aida/dev.spacy --kb data/aida/kb
      - >-
        python -m spacy_he2eel convert '${vars.data}/aida/test.jsonl'
        data/aida/test.spacy --kb data/aida/kb
    deps:
      - "${vars.data}/aida/train.jsonl"
      - "${vars.data}/aida/dev.jsonl"
      - "${vars.data}/aida/test.jsonl"
      - "data/aida/kb"
    outputs:
      - "data/aida/train.spacy"
      - "data/aida/dev.spacy"
      - "data/aida/test.spacy"

  - name: aida-train
    help: "Train the first pass, without reinforcement learning, which adds nothing here"
    script:
      - >-
        python -m spacy_he2eel train ${vars.aida_config} --output training/aida-first-pass
        --gpu-id ${vars.gpu_id} --stages.supervised.epochs 3 --stages.rl.epochs 0
        --paths.kb data/aida/kb --paths.train data/aida/train.spacy --paths.dev data/aida/dev.spacy
    deps:
      - "${vars.aida_config}"
      - "data/aida/kb"
      - "data/aida/train.spacy"
      - "data/aida/dev.spacy"
    outputs: ["training/aida-first-pass/model-best"]

  - name: aida-reader
    help: "Train a reader for its close calls, on Wikipedia's paragraphs and then on AIDA"
    script:
      - >-
        python -m spacy_he2eel train experiments/reproduce/reader.cfg --output training/aida
        --gpu-id ${vars.gpu_id} --components.he2eel.pretrained training/aida-first-pass/model-best
        --paths.pretrain '${vars.data}/wikipedia/paragraphs.jsonl.gz'
        --paths.kb data/aida/kb --paths.train data/aida/train.spacy --paths.dev data/aida/dev.spacy
    deps:
      - "experiments/reproduce/reader.cfg"
      - "${vars.data}/wikipedia/paragraphs.jsonl.gz"
      - "training/aida-first-pass/model-best"
    outputs: ["training/aida/model-best"]

  - name: aida-evaluate
    help: "Score the pipeline and the dictionary baseline on test"
    script:
      - >-
        python -m spacy_he2eel evaluate training/aida/model-best data/aida/test.spacy
        --output metrics/aida/test.json --gpu-id ${vars.gpu_id}
      - >-
        python -m spacy_he2eel baseline data/aida/kb data/aida/test.spacy --dev data/aida/dev.spacy
        --output metrics/aida/baseline.json
    deps:
      - "training/aida/model-best"
      - "data/aida/test.spacy"
    outputs:
      - "metrics/aida/test.json"
      - "metrics/aida/baseline.json"

  - name: aida-package
    help: "Build a wheel of the pipeline and its KB"
    script:
      - >-
        python -m spacy package training/aida/model-best packages
        --name he2eel_aida --version ${vars.version} --build wheel --force
    deps: ["training/aida/model-best"]
    outputs: ["packages/en_he2eel_aida-${vars.version}/dist"]

  - name: ncbi-kb
    help: "Build the KB from MEDIC and the training mentions"
    script:
      - >-
        python -m spacy_he2eel kb build data/ncbi/kb
        --entities '${vars.data}/ncbi-disease/medic.tsv'
        --corpus '${vars.data}/ncbi-disease/train.pubtator'
    deps:
      - "${vars.data}/ncbi-disease/medic.tsv"
      - "${vars.data}/ncbi-disease/train.pubtator"
    outputs: ["data/ncbi/kb"]

  - name: ncbi-convert
    help: "Convert the labelled text"
    script:
      - >-
        python -m spacy_he2eel convert '${vars.data}/ncbi-disease/train.pubtator'
        data/ncbi/train.spacy --kb data/ncbi/kb --label DISEASE
      - >-
        python -m spacy_he2eel convert '${vars.data}/ncbi-disease/dev.pubtator'
        data/ncbi/dev.spacy --kb data/ncbi/kb --label DISEASE
      - >-
        python -m spacy_he2eel convert '${vars.data}/ncbi-disease/test.pubtator'
        data/ncbi/test.spacy --kb data/ncbi/kb --label DISEASE
    deps:
      - "${vars.data}/ncbi-disease/train.pubtator"
      - "${vars.data}/ncbi-disease/dev.pubtator"
      - "${vars.data}/ncbi-disease/test.pubtator"
      - "data/ncbi/kb"
    outputs:
      - "data/ncbi/train.spacy"
      - "data/ncbi/dev.spacy"
      - "data/ncbi/test.spacy"

  - name: ncbi-train
    help: "Train: the supervised stage, then reinforcement learning"
    script:
      - >-
        python -m spacy_he2eel train ${vars.scratch_config} --output training/ncbi
        --gpu-id ${vars.gpu_id}
        --paths.kb data/ncbi/kb --paths.train data/ncbi/train.spacy --paths.dev data/ncbi/dev.spacy
    deps:
      - "${vars.scratch_config}"
      - "data/ncbi/kb"
      - "data/ncbi/train.spacy"
      - "data/ncbi/dev.spacy"
    outputs: ["training/ncbi/model-best"]

  - name: ncbi-evaluate
    help: "Score the pipeline and the dictionary baseline on test"
    script:
      - >-
        python -m spacy_he2eel evaluate training/ncbi/model-best data/ncbi/test.spacy
        --output metrics/ncbi/test.json --gpu-id ${vars.gpu_id}
      - >-
        python -m spacy_he2eel baseline data/ncbi/kb data/ncbi/test.spacy --dev data/ncbi/dev.spacy
        --output metrics/ncbi/baseline.json
    deps:
      - "training/ncbi/model-best"
      - "data/ncbi/test.spacy"
    outputs:
      - "metrics/ncbi/test.json"
      - "metrics/ncbi/baseline.json"

  - name: ncbi-package
    help: "Build a wheel of the pipeline and its KB"
    script:
      - >-
        python -m spacy package training/ncbi/model-best packages
        --name he2eel_ncbi --version ${vars.version} --build wheel --force
    deps: ["training/ncbi/model-best"]
    outputs: ["packages/en_he2eel_ncbi-${vars.version}/dist"]

  - name: custom-convert
    help: "Convert your labelled text, and hold a fifth of it out as dev"
    script:
      - >-
        python -m spacy_he2eel convert '${vars.data}/${vars.labelled}' data/custom/train.spacy
        --kb '${vars.data}/${vars.entities}' --dev data/custom/dev.spacy
    # No deps: weasel joins a list into one path when each item starts and ends with a variable.
    no_skip: true
    outputs:
      - "data/custom/train.spacy"
      - "data/custom/dev.spacy"

  - name: custom-kb
    help: "Build a KB from your table and the training mentions"
    script:
      - >-
        python -m spacy_he2eel kb build data/custom/kb
        --entities '${vars.data}/${vars.entities}'
        --corpus data/custom/train.spacy
    deps:
      - "${vars.data}/${vars.entities}"
      - "data/custom/train.spacy"
    outputs: ["data/custom/kb"]

  - name: custom-train
    help: "Train: the supervised stage, then reinforcement learning"
    script:
      - >-
        python -m spacy_he2eel train ${vars.config} --output training/custom --gpu-id ${vars.gpu_id}
        --paths.kb data/custom/kb --paths.train data/custom/train.spacy --paths.dev data/custom/dev.spacy
    deps:
      - "${vars.config}"
      - "data/custom/kb"
      - "data/custom/train.spacy"
      - "data/custom/dev.spacy"
    outputs: ["training/custom/model-best"]

  - name: custom-evaluate
    help: "Score the pipeline and the dictionary baseline on dev"
    script:
      - >-
        python -m spacy_he2eel evaluate training/custom/model-best data/custom/dev.spacy
        --output metrics/custom/dev.json --report metrics/custom/errors.html --gpu-id ${vars.gpu_id}
      - >-
        python -m spacy_he2eel baseline data/custom/kb data/custom/dev.spacy --dev data/custom/dev.spacy
        --output metrics/custom/baseline.json
    deps:
      - "training/custom/model-best"
      - "data/custom/dev.spacy"
    outputs:
      - "metrics/custom/dev.json"
      - "metrics/custom/errors.html"
      - "metrics/custom/baseline.json"

  - name: custom-package
    help: "Build a wheel of the pipeline and its KB"
    script:
      - >-
        python -m spacy package training/custom/model-best packages
        --name he2eel_custom --version ${vars.version} --build wheel --force
    deps: ["training/custom/model-best"]
    outputs: ["packages/en_he2eel_custom-${vars.version}/dist"]

  - name: starter-data
    help: "Draw the starter's training texts, and the table that each is read with"
    script:
      - "python experiments/starter/make_data.py '${vars.data}' data/starter"
    deps:
      - "${vars.data}/wikipedia/entities.tsv.gz"
      - "${vars.data}/wikipedia/aliases.tsv.gz"
      - "${vars.data}/wikipedia/paragraphs.jsonl.gz"
      - "${vars.data}/aida/train.jsonl"
      - "${vars.data}/domains"
    outputs: ["data/starter"]

  - name: starter-train
    help: "Train the starter from nothing, choosing on the dev files of the benchmark's tables"
    script:
      - >-
        python -m spacy_he2eel train configs/starter.cfg --output training/starter
        --gpu-id ${vars.gpu_id} --paths.train data/starter/train.spacy
        --paths.tables data/starter/tables.spacy --paths.synonyms data/starter/synonyms
        --paths.documents data/starter/documents.spacy --paths.dev data/starter/dev.jsonl
        --paths.unlabelled data/starter/unlabelled.jsonl
    deps: ["configs/starter.cfg", "data/starter"]
    outputs: ["training/starter/model-best"]

  - name: domains-evaluate
    help: "Score a model and the dictionary baseline on twelve real tables"
    script:
      - >-
        python experiments/benchmarks/domains.py '${vars.data}/domains/benchmark' data/domains
        metrics/domains --model '${vars.model}' --split ${vars.split}
    no_skip: true
    outputs: ["metrics/domains"]

  - name: wikipedia-kb
    help: "Build a KB and linked paragraphs from a dump, with dev kept out of the counts"
    script:
      - >-
        python -m spacy_he2eel kb wikipedia '${vars.data}/${vars.dump}' data/wikipedia/kb
        --max-paragraphs ${vars.paragraphs} --dev-paragraphs ${vars.dev_paragraphs}
        --unlinked-mentions
    deps: ["${vars.data}/${vars.dump}"]
    outputs:
      - "data/wikipedia/kb"
      - "data/wikipedia/kb/paragraphs.jsonl.gz"
      - "data/wikipedia/kb/dev.jsonl.gz"

  # No --partial: with no text known to be outside, every span would be learned as a mention.
  - name: wikipedia-convert
    help: "Convert the paragraphs, with unmarked text as outside"
    script:
      - >-
        python -m spacy_he2eel convert data/wikipedia/kb/paragraphs.jsonl.gz
        data/wikipedia/train.spacy --kb data/wikipedia/kb --lang ${vars.lang}
      - >-
        python -m spacy_he2eel convert data/wikipedia/kb/dev.jsonl.gz
        data/wikipedia/dev.spacy --kb data/wikipedia/kb --lang ${vars.lang}
    deps: ["data/wikipedia/kb"]
    outputs:
      - "data/wikipedia/train.spacy"
      - "data/wikipedia/dev.spacy"

  - name: wikipedia-train
    help: "Train: the supervised stage only"
    script:
      - >-
        python -m spacy_he2eel train ${vars.scratch_config} --output training/wikipedia
        --gpu-id ${vars.gpu_id} --nlp.lang ${vars.lang} --paths.kb data/wikipedia/kb
        --paths.train data/wikipedia/train.spacy --paths.dev data/wikipedia/dev.spacy
        --stages.supervised.epochs ${vars.epochs} --stages.rl.epochs 0
    deps:
      - "${vars.scratch_config}"
      - "data/wikipedia/kb"
      - "data/wikipedia/train.spacy"
      - "data/wikipedia/dev.spacy"
    outputs: ["training/wikipedia/model-best"]

  - name: wikipedia-evaluate
    help: "Score the pipeline on dev"
    script:
      - >-
        python -m spacy_he2eel evaluate training/wikipedia/model-best data/wikipedia/dev.spacy
        --output metrics/wikipedia/dev.json --gpu-id ${vars.gpu_id}
    deps:
      - "training/wikipedia/model-best"
      - "data/wikipedia/dev.spacy"
    outputs: ["metrics/wikipedia/dev.json"]

  - name: wikipedia-package
    help: "Build a wheel of the pipeline and its KB"
    script:
      - >-
        python -m spacy package training/wikipedia/model-best packages
        --name he2eel_wikipedia --version ${vars.version} --build wheel --force
    deps: ["training/wikipedia/model-best"]
    outputs: ["packages/${vars.lang}_he2eel_wikipedia-${vars.version}/dist"]

  - name: wikipedia-link
    help: "Print a linked sentence"
    script:
      - >-
        python -m spacy_he2eel link '${vars.sentences}' --input-format lines
        --model training/wikipedia/model-best
    deps:
      - "training/wikipedia/model-best"
      - "${vars.sentences}"
    no_skip: true

  - name: reproduce-train
    help: "Train the checkpoint that the comparisons share, without reinforcement learning"
    script:
      - >-
        python -m spacy_he2eel train ${vars.scratch_config} --output training/reproduce
        --paths.kb data/aida/kb --paths.train data/aida/train.spacy --paths.dev data/aida/dev.spacy
        --stages.supervised.epochs ${vars.epochs} --stages.rl.epochs 0
    deps:
      - "${vars.scratch_config}"
      - "data/aida/train.spacy"
      - "data/aida/dev.spacy"
    outputs: ["training/reproduce/model-best"]

  - name: reproduce-inference
    help: "Compare hierarchical with pipeline inference"
    script:
      - >-
        python experiments/reproduce/inferences.py training/reproduce/model-best data/aida
        metrics/reproduce
    deps: ["training/reproduce/model-best"]
    outputs: ["metrics/reproduce/inference"]

  - name: reproduce-rl
    help: "Go on by reinforcement learning, and by supervision for as long"
    script:
      - >-
        python experiments/reproduce/carry_on.py training/reproduce/model-best data/aida
        metrics/reproduce/rl checkpoint control reward no-reward algorithm-1
        --minutes ${vars.minutes}
    deps: ["training/reproduce/model-best"]
    outputs: ["metrics/reproduce/rl"]

  - name: reproduce-out-of-domain
    help: "Score the checkpoint and the dictionary baseline on four other sets"
    script:
      - >-
        python experiments/reproduce/out_of_domain.py training/reproduce/model-best data/aida
        metrics/reproduce
        '${vars.data}/out-of-domain/rss500.jsonl' '${vars.data}/out-of-domain/oke15.jsonl'
        '${vars.data}/out-of-domain/oke16.jsonl' '${vars.data}/out-of-domain/derczynski.jsonl'
    deps:
      - "training/reproduce/model-best"
      - "${vars.data}/out-of-domain/rss500.jsonl"
      - "${vars.data}/out-of-domain/oke15.jsonl"
      - "${vars.data}/out-of-domain/oke16.jsonl"
      - "${vars.data}/out-of-domain/derczynski.jsonl"
    outputs: ["metrics/reproduce/out-of-domain.json"]

  - name: reproduce-critics
    help: "Compare the paper's value function with a value network"
    script:
      - >-
        python experiments/reproduce/critics.py training/reproduce/model-best data/aida
        metrics/reproduce/critics
    deps: ["training/reproduce/model-best"]
    outputs: ["metrics/reproduce/critics"]

  - name: reproduce-report
    help: "Write the tables and the plot"
    script: ["python experiments/reproduce/report.py metrics/reproduce"]
    no_skip: true
    outputs:
      - "metrics/reproduce/tables.md"
      - "metrics/reproduce/critics.png"
