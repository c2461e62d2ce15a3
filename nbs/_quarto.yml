project:
  type: website
  resources: ["site/*.js"]

# `make docs` puts KaTeX beside the pages, so they need no font or script from another host.
format:
  html:
    theme:
      light: [default, site/light.scss]
      dark: [default, site/dark.scss]
    respect-user-color-scheme: true
    highlight-style: a11y
    html-math-method: { method: katex, url: /site_libs/katex/ }
    html-table-processing: none
    include-in-header: { text: '<link rel="icon" href="data:,">' }
    include-before-body: site/skip.html
    include-after-body: site/equations.html
    css: site/styles.css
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
          - { text: "3\\. Back-translation and CRT", href: 03_crt_bt.ipynb }
          - { text: "4\\. What holds?", href: 04_analysis.ipynb }
      - section: Manual
        contents:
          - guides/install.ipynb
          - guides/pretrained.ipynb
          - guides/own_data.ipynb
          - guides/thesis.ipynb
          - guides/runs.ipynb
          - guides/recipes.ipynb
          - guides/own_loop.ipynb
          - guides/extending.ipynb
          - guides/glossary.ipynb
          - guides/api.ipynb
          - guides/layers.ipynb
      - section: Results
        contents:
          - guides/papers.ipynb
          - guides/mgmo_results.ipynb
          - guides/crt_results.ipynb
          - guides/speed.ipynb
      - section: Beyond the papers
        contents:
          - library/objectives/bigrams.ipynb
          - library/objectives/glat.ipynb
          - library/objectives/oaxe.ipynb
          - library/objectives/ctc_mo.ipynb
          - library/training/muon.ipynb

metadata-files: [nbdev.yml]
