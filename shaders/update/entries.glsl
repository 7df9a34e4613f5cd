// The table of the matrices that one dispatch serves. Their pieces form one row, with a workgroup for each.
TABLE_OF(oa_gpu_update_entry);

oa_gpu_update_entry owner_of_piece(int piece, int entries) {
  int low = 0;
  for (int high = entries; high - low > 1;) {
    int middle = (low + high) / 2;
    if (table_entry(middle).first_piece <= piece) low = middle;
    else high = middle;
  }
  return table_entry(low);
}
