site_name: pytest-gpuequiv
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/site_links.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

nav:
  - Guide:
      - index.md
      - glossary.md
  - How to check:
      - how-to/triton.md
      - how-to/simulator.md
      - how-to/topk.md
      - how-to/pytorch-extension.md
      - how-to/prover.md
      - how-to/sample-suite.md
  - Running:
      - wrap.md
      - stand-ins.md
      - no-gpu.md
      - latent-faults.md
      - running.md
      - commands.md
      - recording.md
      - slurm.md
      - machines.md
      - platforms.md
  - Comparing:
      - tolerances.md
      - noise.md
      - checks.md
      - files.md
      - tables.md
  - Results:
      - reports.md
      - locating.md
      - ci.md
      - evidence.md
      - inspect.md
  - Reference:
      - options.md
      - api.md
      - limits.md
      - benchmarks.md
      - architecture.md
