target_sources(keel_cli PRIVATE
  bench.c
  measure.c
  report_file.c
  report_table.c
)
