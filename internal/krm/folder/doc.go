// Package folder passes a package of resources on disk to a KRM function and
// writes the function's output back in place.
//
// A package is every Kptfile, .yaml, .yml and .json file below a folder,
// subpackages included, as in kpt. Hidden files and folders, symbolic links
// and what a .krmignore lists are left out, and so are documents that are not
// resources.
//
// Writing takes only values and new comments from the function. The rest comes
// from the user's text, so a diff shows what the function meant to change and
// not how its YAML library likes to print. Each changed document goes through
// three steps: merge puts the new values into the old node tree, restore puts
// back the old lines that the encoder merely reformatted, and the result is
// parsed again and compared with the function's output. Nothing on disk
// changes until every file has passed.
package folder
