site_name: gp-psrl
theme: readthedocs
use_directory_urls: false
validation: { omitted_files: warn, anchors: warn, unrecognized_links: warn }
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            preload_modules: [gp_mdp_envs]
            inherited_members: true
            members: false
            merge_init_into_class: true
            members_order: source
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_options: { warn_missing_types: false }
nav:
  - Home: index.md
  - Control:
      - Tutorial: tutorial_engineers.md
      - Controlling a plant: control.md
      - Logs: logs.md
      - Identification: identification.md
      - The model: learner.md
      - The estimator and the MPC: mpc.md
  - Research:
      - Tutorial: tutorial_researchers.md
      - Environments: environments.md
      - Optimal values and regret: oracle.md
      - Your own problem: own_problems.md
      - Agents: agents.md
      - Planners and posteriors: planners.md
      - When the prior is not told: untold.md
      - An agent on a plant: plants.md
      - Extending: extending.md
      - Benchmarks: benchmarks.md
      - The suites: suites.md
      - Baselines: baselines.md
      - Theory: theory.md
  - Measurements:
      - Results: results.md
      - The suite blind-v1: results_blind.md
      - The suite core-v1: results_core.md
      - Further studies of regret: results_studies.md
      - The regret analysis: results_theory.md
      - Standard tasks and rigs: results_tasks.md
      - Control loops: results_control.md
      - Accuracy: results_accuracy.md
      - How agents are compared: results_method.md
      - Performance: performance.md
  - Reference:
      - API: reference.md
      - Formats and limits: formats.md
      - Changelog: CHANGELOG.md
  - Development:
      - Contributing: CONTRIBUTING.md
      - Architecture: architecture.md
