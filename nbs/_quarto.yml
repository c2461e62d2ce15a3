project:
  type: website

# The default theme and MathML need no font or script from the network.
format:
  html:
    theme: default
    html-math-method: mathml
    html-table-processing: none
    css: styles.css
    toc: true
    code-overflow: wrap
    grid:
      body-width: 900px
      sidebar-width: 270px
      margin-width: 190px

website:
  page-navigation: true
  sidebar:
    style: docked
    search: true
    collapse-level: 2
    contents:
      - text: Start
        href: index.ipynb
      - section: Chapters
        contents:
          - { text: "0\\. Data", href: 00_data.ipynb }
          - { text: "1\\. Non-autoregressive translation", href: 01_nat_model.ipynb }
          - { text: "2\\. MgMO", href: 02_mgmo.ipynb }
          - { text: "3\\. Back-translation", href: 03_crt_bt.ipynb }
          - { text: "4\\. What holds?", href: 04_analysis.ipynb }
      - section: Beyond the papers
        contents:
          - objectives/glat.ipynb
          - objectives/oaxe.ipynb
          - models/ctc.ipynb
          - objectives/ctc_mo.ipynb
          - training/muon.ipynb
          - guides/best.ipynb
          - guides/estimators.ipynb
      - section: Manual
        contents:
          - guides/install.ipynb
          - guides/pretrained.ipynb
          - guides/runs.ipynb
          - guides/recipes.ipynb
          - guides/own_data.ipynb
          - guides/layers.ipynb
          - guides/own_objective.ipynb
          - guides/extending.ipynb
          - guides/gpus.ipynb
          - guides/exports.ipynb
          - guides/speed.ipynb
          - guides/scaling.ipynb
          - guides/europarl.ipynb
          - guides/results.ipynb
          - guides/bt_results.ipynb
      - section: API reference
        contents:
          - { section: core, contents: "core/*" }
          - { section: text, contents: "text/*" }
          - { section: metrics, contents: "metrics/*" }
          - { section: models, contents: "models/*" }
          - { section: objectives, contents: "objectives/*" }
          - { section: training, contents: "training/*" }
          - { section: inference, contents: "inference/*" }
          - { section: pipeline, contents: "pipeline/*" }
          - { section: systems, contents: "systems/*" }
          - { section: report, contents: "report/*" }
          - { section: runs, contents: "runs/*" }
          - { section: notebook, contents: "notebook/*" }
          - { section: bench, contents: "bench/*" }
          - cli.ipynb

metadata-files: [nbdev.yml]
